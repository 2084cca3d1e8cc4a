#!/usr/bin/env bash
# Builds the baseline of the case `halo`.
#
# usage: build-halo-mpi.sh ARCH OUTPUT      (ARCH is sm_90, native, ...)
set -euo pipefail
"${ROCSHMEM_NVCC:-nvcc}" -std=c++17 -O3 -arch="$1" -ccbin mpicxx -DOMPI_SKIP_MPICXX \
    "$(dirname "$0")/halo-mpi.cu" -o "$2"
