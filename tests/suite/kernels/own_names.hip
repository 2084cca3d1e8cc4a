// A source that defines some of the language for itself, where its compiler has none.
#include <rocshmem/device.hpp>

#if !defined(__CUDACC__) && !defined(HIP_INCLUDE_HIP_HIP_RUNTIME_H)
struct float2 {
  float x, y;
};
constexpr int warpSize = 64;
template <class T>
__device__ T min(T a, T b) {
  return b < a ? b : a;
}
__device__ inline int atomicAdd(int* word, int value) {
  return __atomic_fetch_add(word, value, __ATOMIC_RELAXED);
}
#endif

extern "C" __global__ void count(rocshmem::Context<> /*ctx*/, void* /*verdict*/, int* total) {
  const float2 pair{2, 3};
  atomicAdd(total, min(static_cast<int>(pair.y), static_cast<int>(warpSize)));
}
