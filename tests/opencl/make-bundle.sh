#!/usr/bin/env bash
# make-bundle.sh BIN_DIR ARCHIVE packs the OpenCL tests and benchmark for a machine with a GPU.
set -euo pipefail
tests=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
bundle=$scratch/poolserve-gpu
mkdir -p "$bundle/lib"

install -s "$1"/{opencl_test,device_bench} "$bundle"
# The C and C++ runtimes stay the machine's own, since its driver is loaded beside them.
ldd "$bundle"/{opencl_test,device_bench} |
  awk '$2 == "=>" && $1 !~ /^lib(c|m|gcc_s|stdc\+\+)\.so/ { print $3 }' | sort -u |
  xargs cp -L -t "$bundle/lib"
patchelf --force-rpath --set-rpath "\$ORIGIN/lib" "$bundle"/{opencl_test,device_bench}

cp "$tests"/{e2e/cases.jsonl,bench/workloads.jsonl,bench/compare/peer{,_pytorch}.py} \
  "$tests"/{opencl/gpu_bench.py,../LICENSE} "$bundle"
install "$tests/opencl/run-bundle.sh" "$bundle/run"
echo libnvidia-opencl.so.1 >"$bundle/nvidia.icd"
tar -C "$scratch" -czf "$2" poolserve-gpu
du -h "$2"
