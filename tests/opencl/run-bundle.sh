#!/usr/bin/env bash
# Tests poolserve's OpenCL kernels on this machine's GPU, then times them beside PyTorch.
# Flags go to gpu_bench.py. PYTHON names a Python that has PyTorch. GTEST_FILTER picks tests.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")"

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export XDG_CACHE_HOME=${XDG_CACHE_HOME:-$scratch/cache} OCL_ICD_VENDORS=$scratch
# A container often has NVIDIA's driver, but not the file that names it.
shopt -s nullglob
for file in nvidia.icd /etc/OpenCL/vendors/*.icd; do cp "$file" "$scratch"; done

# A failed test should not cost the timings.
status=0
./opencl_test --gtest_filter="${GTEST_FILTER:--ThoroughSimulation.*}" || status=1
"${PYTHON:-python3}" gpu_bench.py "$@" || status=1
exit $status
