#!/usr/bin/env bash
# Builds our benchmark program for NVSHMEM.
#
# usage: build-nvshmem.sh NVSHMEM_HOME ARCH OUTPUT      (ARCH is sm_90, native, ...)
set -euo pipefail
"${ROCSHMEM_NVCC:-nvcc}" -std=c++17 -O3 -arch="$2" -rdc=true -I"$1/include" -L"$1/lib" \
    "$(dirname "$0")/nvshmem.cu" -lnvshmem_device -l:libnvshmem_host.so.3 -o "$3"
