// Calls that statistics count, and that make no atomic addition of their own.
#include <rocshmem/device.hpp>

using namespace rocshmem;

extern "C" __global__ void counted(Context<> ctx, uint64_t* words, size_t count, int pe) {
  p(ctx, words, g(ctx, words + 1, pe), pe);
  put<Block>(ctx, words, words + count, count, pe);
  signal_set(ctx, words, count, pe);
  barrier<Block>(ctx);
}
