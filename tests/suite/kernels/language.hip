// The everyday language of CUDA and HIP. Each kernel checks its own answers, on every back end.
#include <assert.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "common.hpp"

#if defined(__CUDACC__)
using Mask = unsigned;
#else
using Mask = unsigned long long;
#endif
constexpr Mask ALL = ~Mask{0};

namespace {

__device__ unsigned lane_of_caller() { return threadIdx.x % warpSize; }
__device__ Mask lanes_below(unsigned lane) { return lane == 64 ? ALL : (1ULL << lane) - 1; }
__device__ bool is_near(double found, double expected) { return fabs(found - expected) < 1e-5; }

// As in src/language.rs. It starts as zeros.
struct Totals {
  unsigned long long wide;
  double real;
  float single;
  int difference, least, most;
  unsigned bits, parity, wrapped, swapped;
};

__device__ void update(Totals* totals, unsigned rank) {
  atomicAdd(&totals->wide, 1ULL << 32);
  atomicAdd(&totals->real, 0.5);
  atomicAdd(&totals->single, 1);
  atomicSub(&totals->difference, 2);
  atomicMin(&totals->least, -static_cast<int>(rank));
  atomicMax(&totals->most, static_cast<int>(rank));
  atomicOr(&totals->bits, 1U << rank % 31);
  atomicXor(&totals->parity, rank + 1);
  atomicInc(&totals->wrapped, 6);
  for (unsigned seen = 0, found = 0; (found = atomicCAS(&totals->swapped, seen, seen + 3)) != seen;)
    seen = found;
}

// `count` is a multiple of 4.
__device__ void check_totals(Verdict* verdict, Totals* totals, unsigned count) {
  CHECK_EQUAL(totals->wide, uint64_t{count} << 32);
  CHECK(totals->real == count / 2.0 && totals->single == count);
  CHECK_EQUAL(-totals->difference, 2ULL * count);
  CHECK_EQUAL(-totals->least, count - 1);
  CHECK_EQUAL(totals->most, count - 1);
  CHECK_EQUAL(atomicAnd(&totals->bits, 0xf0U), 0x7fffffffU);
  CHECK_EQUAL(totals->bits, 0xf0U);
  CHECK_EQUAL(totals->parity, count);
  CHECK_EQUAL(atomicExch(&totals->wrapped, 0), count % 7);
  CHECK_EQUAL(atomicDec(&totals->wrapped, 9), 0);
  CHECK_EQUAL(totals->wrapped, 9);
  CHECK_EQUAL(totals->swapped, 3ULL * count);
}

}  // namespace

// The last block to finish checks the grid's totals.
extern "C" __global__ void atomics(TEST_PARAMETERS, Totals* grid, unsigned* finished) {
  __shared__ Totals block;
  if (threadIdx.x == 0) block = {};
  __syncthreads();
  update(&block, threadIdx.x);
  update(grid, blockIdx.x * blockDim.x + threadIdx.x);
  __threadfence();
  __syncthreads();
  if (threadIdx.x != 0) return;
  check_totals(verdict, &block, blockDim.x);
  if (atomicAdd_system(finished, 1) != gridDim.x - 1) return;
  __threadfence_system();
  check_totals(verdict, grid, gridDim.x * blockDim.x);
}

extern "C" __global__ void shuffles(TEST_PARAMETERS, int wave_size) {
  const unsigned lane = lane_of_caller(), width = warpSize;
  CHECK_EQUAL(width, wave_size);
  CHECK_EQUAL(__shfl_sync(ALL, threadIdx.x, 3), threadIdx.x - lane + 3);
  CHECK_EQUAL(__shfl_sync(ALL, lane, 9, 8), lane / 8 * 8 + 1);
  CHECK_EQUAL(__shfl_up_sync(ALL, lane, 2), lane < 2 ? lane : lane - 2);
  CHECK_EQUAL(__shfl_up_sync(ALL, lane, 2, 16), lane % 16 < 2 ? lane : lane - 2);
  CHECK_EQUAL(__shfl_down_sync(ALL, lane, 5), lane + 5 < width ? lane + 5 : lane);
  CHECK_EQUAL(__shfl_down_sync(ALL, lane, 1, 4), lane % 4 == 3 ? lane : lane + 1);
  CHECK_EQUAL(__shfl_xor_sync(ALL, 1ULL << lane, 17), 1ULL << (lane ^ 17));
  double sum = lane + 0.5;
  for (int step = warpSize / 2; step > 0; step /= 2) sum += __shfl_xor_sync(ALL, sum, step);
  CHECK(sum == width * width / 2.0);
}

extern "C" __global__ void votes(TEST_PARAMETERS) {
  const unsigned lane = lane_of_caller();
  const Mask wave = lanes_below(warpSize);
  const Mask odd = __ballot_sync(ALL, lane % 2);
  CHECK_EQUAL(odd, 0xaaaaaaaaaaaaaaaaULL & wave);
  CHECK(__any_sync(ALL, lane == 7) && !__any_sync(ALL, 0));
  CHECK(__all_sync(ALL, 4) && !__all_sync(ALL, lane != 7));
  CHECK_EQUAL(__match_any_sync(ALL, lane / 4), Mask{15} << lane / 4 * 4);
  // Both sides of a branch exchange among themselves.
  if (lane % 2 != 0) {
    CHECK_EQUAL(__shfl_sync(odd, lane, 5), 5);
    CHECK_EQUAL(__activemask() & ~odd, 0);
  } else {
    CHECK_EQUAL(__ballot_sync(wave & ~odd, lane < 4), 5);
  }
  // Lanes that have returned are not waited for.
  if (lane >= 20) return;
  CHECK_EQUAL(__ballot_sync(ALL, 1), lanes_below(20));
}

extern "C" __global__ void barriers(TEST_PARAMETERS) {
  __shared__ unsigned cells[128];
  cells[threadIdx.x] = threadIdx.x;
  __syncwarp();
  CHECK_EQUAL(cells[threadIdx.x ^ 31], threadIdx.x ^ 31);
  CHECK_EQUAL(__syncthreads_count(threadIdx.x % 4 == 0), blockDim.x / 4);
  CHECK(__syncthreads_or(threadIdx.x == 100));
  CHECK(!__syncthreads_or(0));
  CHECK(__syncthreads_and(2));
  CHECK(!__syncthreads_and(threadIdx.x != 100));
}

extern __shared__ unsigned at_file_scope[];

namespace tiles {
template <class T>
__device__ T* storage() {
  extern __shared__ __align__(16) unsigned char bytes[];
  return reinterpret_cast<T*>(bytes);
}
}  // namespace tiles

extern "C" __global__ void extern_shared(TEST_PARAMETERS) {
  extern __shared__ unsigned words[];
  words[threadIdx.x] = blockIdx.x * 1000 + threadIdx.x;
  __syncthreads();
  const unsigned other = blockDim.x - 1 - threadIdx.x, expected = blockIdx.x * 1000 + other;
  CHECK_EQUAL(at_file_scope[other], expected);
  CHECK_EQUAL(tiles::storage<unsigned>()[other], expected);
  CHECK_EQUAL(dynamic_shared<unsigned>()[other], expected);
}

extern "C" __global__ void vectors(TEST_PARAMETERS, float4* cells) {
  static_assert(alignof(float4) == 16 && alignof(int2) == 8 && alignof(uchar4) == 4);
  static_assert(sizeof(float3) == 12 && sizeof(double2) == 16);
  const dim3 size = blockDim;
  const uint3 place = threadIdx;
  CHECK(size.x == 4 && size.y == 2 && place.y == threadIdx.y && dim3(5).z == 1);
  if (place.x != 0 || place.y != 0) return;
  cells[1] = make_float4(1, 2, 3, 4);
  const float4 first = __ldg(cells);
  CHECK(first.w == 0 && cells[1].z == 3 && make_int2(1, 2).y == 2);
}

// `one` is 1, which the compiler cannot know.
extern "C" __global__ void narrow_floats(TEST_PARAMETERS, float one) {
  CHECK_EQUAL(__half_as_ushort(__float2half(one / 3)), 0x3555);
  CHECK_EQUAL(__bfloat16_as_ushort(__float2bfloat16(one / 3)), 0x3eab);
  CHECK_EQUAL(__half_as_ushort(__double2half(one + 0x1p-11 + 0x1p-40)), 0x3c01);
  const half large = __float2half(2048 * one), unit = __float2half(one);
  CHECK(__half2float(large + unit) == 2048 && __half2float(__hsub(large, unit)) == 2047);
  CHECK(large > unit && __heq(__hmax(large, unit), large));
  const half2 pair = __floats2half2_rn(0, one) + half2(unit, unit);
  const float2 result = __half22float2(__hfma2(pair, pair, pair));
  CHECK(result.x == 2 && result.y == 6);
  __shared__ __nv_bfloat16 sum;
  sum = __float2bfloat16(256 * one);
  atomicAdd(&sum, __float2bfloat16(3));
  CHECK(__bfloat162float(sum) == 260);
}

extern "C" __global__ void numbers(TEST_PARAMETERS, int one) {
  const auto real = static_cast<float>(one);
  CHECK(min(one, -2) == -2 && max(threadIdx.x, 3U) == 3 && min(2.5F, real) == 1);
  CHECK_EQUAL(min(size_t{1} << 40, size_t{5} * one), 5);
  CHECK(max(real, __int_as_float(0x7fc00000)) == 1);
  CHECK(__popc(0xf0 * one) == 4 && __popcll(~0ULL * one) == 64);
  CHECK(__clz(one) == 31 && __clz(one - 1) == 32 && __clzll(one) == 63);
  CHECK(__ffs(8 * one) == 4 && __ffs(one - 1) == 0 && __ffsll((1LL << 40) * one) == 41);
  CHECK(__brev(6 * one) == 0x60000000U && __brevll(one) == 1ULL << 63);
  CHECK_EQUAL(__byte_perm(0x03020100, 0x07060504, 0x1705 * one), 0x01070005);
  CHECK_EQUAL(__funnelshift_l(0xf0000000, 1, 4 * one), 0x1f);
  CHECK(__umulhi(1U << 31, 6 * one) == 3 && __mul24(-3 * one, 5) == -15 && __sad(-one, 2, 1) == 4);
  CHECK(__float_as_uint(real) == 0x3f800000U && __longlong_as_double(one - 1) == 0);
  CHECK(__float2int_rn(2.5F * real) == 2 && __float2int_rd(-0.5F * real) == -1);
  CHECK(__float2int_rz(1e20F * real) == INT32_MAX && __float2uint_rz(-real) == 0);
  CHECK(is_near(logf(real), 0) && is_near(__expf(real), 2.718281828));
  CHECK(is_near(__fdividef(real, 4), 0.25) && __saturatef(3 * real) == 1);
  CHECK(sqrtf(9 * real) == 3 && fmaf(real, 2, 3) == 5 && floorf(-real / 2) == -1);
  assert(one == 1);
  const long long before = clock64();
  __nanosleep(1000);
  while (clock64() == before) {
  }
}

// Plain clang needs AMD's device libraries for these.
#if !defined(ROCSHMEM_NO_HIP_RUNTIME) || defined(HAS_DEVICE_LIBRARIES)
extern "C" __global__ void library_calls(TEST_PARAMETERS, float one) {
  CHECK(is_near(powf(2, 3 * one), 8) && is_near(tanhf(one), 0.761594156));
  CHECK(is_near(erf(double{one}), 0.842700793) && is_near(cospif(one), -1));
  CHECK(is_near(rsqrtf(4 * one), 0.5));
  printf("thread %u prints %.1f\n", threadIdx.x, one);
}
#endif

// Each wave's first lane waits for the next wave's, so the order of their numbers cannot work.
extern "C" __global__ void own_loops(TEST_PARAMETERS) {
  __shared__ int turn;
  volatile int* polled = &turn;
  const int own = static_cast<int>((blockDim.x - 1 - threadIdx.x) / warpSize);
  const int waves = static_cast<int>(blockDim.x / warpSize);
  if (threadIdx.x == 0) turn = 0;
  __syncthreads();
  if (lane_of_caller() == 0) {
    while (atomicCAS(&turn, own, own + 1) != own) {
    }
    while (*polled != waves + own) __threadfence_block();
    *polled = waves + own + 1;
  }
  __syncthreads();
  // All lanes spin, in a loop without a call.
  while (*polled < 2 * waves + own) {
  }
  __syncwarp();
  if (lane_of_caller() == 0) atomicAdd(&turn, 1);
  __syncthreads();
  CHECK_EQUAL(turn, 3ULL * waves);
}
