// Macros of the program's, before and after the library's headers, with names that those use too.
#define N 1024
#define W 3
#define TILE 32
#define DEPTH (N / TILE)
#define VERSION "1.2"

#include <rocshmem/blocks/halo.hpp>
#include <rocshmem/blocks/window.hpp>
#include <rocshmem/device.hpp>

#define T float

extern "C" __global__ void put_tile(rocshmem::Context<> ctx, T* dest, const T* source) {
  static_assert(W * DEPTH == 96 && sizeof VERSION == 4);
  rocshmem::put<rocshmem::Block>(ctx, dest, source, TILE, 0);
}
