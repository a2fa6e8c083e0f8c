#!/usr/bin/env bash
# collect-runtime.sh ENVIRONMENT FOLDER PROGRAM...
# Fills FOLDER with the programs and the libraries that they load from a conda environment, stripped.
# Each library's package leaves its licence, and the record that vulnerability scanners read.
set -euo pipefail

environment=$(realpath "$1")
folder=$2
programs=("${@:3}")

mkdir -p "$folder"/{bin,lib,licenses,conda-meta}
cp "${programs[@]}" "$folder/bin"

# conda's OpenCL loader would look for drivers in the environment, so the system's is used.
libraries=$(ldd "${programs[@]}" |
  awk -v prefix="$environment/" 'index($3, prefix) == 1 && $1 !~ /^libOpenCL/ {print $1}' | sort -u)
for library in $libraries; do
  cp "$environment/lib/$library" "$folder/lib"
  grep -lF "\"lib/$library\"" "$environment"/conda-meta/*.json | xargs cp -t "$folder/conda-meta"
done

for record in "$folder"/conda-meta/*.json; do
  package=$(sed -n 's/.*"extracted_package_dir": "\(.*\)".*/\1/p' "$record")
  # GCC's runtime libraries bring none.
  [[ -d $package/info/licenses ]] || continue
  cp -r "$package/info/licenses" "$folder/licenses/$(basename "$package")"
done

strip --strip-unneeded "$folder"/{bin,lib}/*
