#!/usr/bin/env bash
# usage: build.sh FOLDER
#
# Builds a double of libibverbs and libmlx5 there. A program uses it when LD_LIBRARY_PATH names the
# folder. double.hpp says what it does.
set -euo pipefail
sources=$(dirname "${BASH_SOURCE[0]}")
library=$1/libibverbs.so.1

mkdir -p "$1"
[[ -f $library && -z $(find "$sources" -type f -newer "$library") ]] && exit 0
# One translation unit compiles in a fraction of the time. The rename keeps a half-written library
# from a concurrent test.
printf '#include "%s"\n' "$sources"/*.cpp |
  "${CXX:-c++}" -x c++ -std=c++17 -O1 -Wall -Wextra -Werror -shared -fPIC -pthread -Wl,-Bsymbolic \
    -o "$library.$$" -
ln -sf libibverbs.so.1 "$1/libmlx5.so.1"
mv "$library.$$" "$library"
