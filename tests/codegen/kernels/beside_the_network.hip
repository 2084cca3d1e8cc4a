// Kernels without launch bounds, in one module with every function of the network.
#include <rocshmem/device.hpp>

using namespace rocshmem;

extern "C" __global__ void stencil(Context<> ctx, float* out, const float* in, int row, int pe) {
  const int i = static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x);
  const float value = out[i] = 0.5F * (in[i] + in[i + 1]);
  if (i < row) p(ctx, out + i + row, value, pe);
}

extern "C" __global__ void one_sided(Context<> ctx, float* remote, float* local, size_t count,
                                     uint64_t* words, int pe) {
  put<Block>(ctx, remote, local, count, pe);
  get<Block>(ctx, local, remote, count, pe);
  p(ctx, remote, g(ctx, local, pe), pe);
  const uint64_t step = atomic_fetch_add(ctx, words + 1, 1, pe);
  quiet<Block>(ctx);
  put_signal<Block>(ctx, remote, local, count, words, step, SignalOp::Set, pe);
  wait_until<Block>(ctx, words, Cmp::Ge, step);
}
