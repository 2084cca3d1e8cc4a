// Source that takes a warp to have 32 lanes, as most CUDA does.
#include <cuda_runtime.h>

#include "common.hpp"

#define FULL_MASK 0xffffffff

__device__ __forceinline__ int warp_sum(int value) {
#pragma unroll
  for (int offset = warpSize / 2; offset > 0; offset /= 2)
    value += __shfl_down_sync(FULL_MASK, value, offset);
  return value;
}

extern "C" __global__ void __launch_bounds__(256) block_sum(TEST_PARAMETERS) {
  static __shared__ int partial[32];
  const unsigned lane = threadIdx.x & 31, warp = threadIdx.x >> 5;
  int sum = warp_sum(static_cast<int>(threadIdx.x));
  if (lane == 0) partial[warp] = sum;
  __syncthreads();
  if (warp == 0) sum = warp_sum(lane < blockDim.x / 32 ? partial[lane] : 0);
  __syncthreads();
  if (threadIdx.x == 0) CHECK_EQUAL(sum, blockDim.x * (blockDim.x - 1) / 2);
  CHECK_EQUAL(Wave::width(), 32);
  CHECK_EQUAL(__reduce_add_sync(FULL_MASK, lane), 496);
}

// One atomic for each warp, by whichever lanes are there.
extern "C" __global__ void keep_multiples_of_3(TEST_PARAMETERS, unsigned* count, unsigned* kept) {
  const unsigned index = blockIdx.x * blockDim.x + threadIdx.x, lane = threadIdx.x % 32;
  if (index % 3 == 0) {
    const unsigned active = __activemask();
    const int leader = __ffs(static_cast<int>(active)) - 1;
    unsigned first = 0;
    if (static_cast<int>(lane) == leader) first = atomicAdd(count, __popc(active));
    kept[__shfl_sync(active, first, leader) + __popc(active & ((1U << lane) - 1))] = index;
  }
  __syncthreads();
}
