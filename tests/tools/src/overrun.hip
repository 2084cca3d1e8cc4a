#include <rocshmem/device.hpp>

// Thread 5 stores to `cells[index]`, and each PE then sends its cells to the next.
extern "C" __global__ void store(rocshmem::Context<> ctx, int* cells, int* inbox, int index) {
  if (threadIdx.x != 5) return;
  cells[index] = 1;
  rocshmem::put(ctx, inbox, cells + 1, 24, (ctx.my_pe() + 1) % ctx.n_pes());
  rocshmem::barrier_all(ctx);
}
