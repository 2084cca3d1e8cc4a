// NVSHMEM's calls that launch kernels through the GPU runtime.
#pragma once

#include "operations.hpp"

// A host compiler can launch a kernel too, if it has CUDA's header, which NVSHMEM's then include.
#if defined(__HIP__) || defined(__CUDACC__)
#define ROCSHMEM_LAUNCHER ROCSHMEM_RUNTIME
#elif __has_include(<cuda_runtime.h>)
#include <cuda_runtime.h>
#define ROCSHMEM_LAUNCHER(name) cuda##name
#endif

#if defined(ROCSHMEM_LAUNCHER)

namespace rocshmem_compat {

// The most blocks that this PE's share of its GPU holds at once, or 0 if not even `wanted` fit.
inline uint32_t resident_blocks(const void* kernel, dim3 threads, size_t shared_bytes,
                                uint64_t wanted) {
  int per_multiprocessor = 0;
  const auto count = static_cast<int>(threads.x * threads.y * threads.z);
  if (ROCSHMEM_LAUNCHER(OccupancyMaxActiveBlocksPerMultiprocessor)(&per_multiprocessor, kernel,
                                                                   count, shared_bytes) != 0)
    per_multiprocessor = 0;
  return rocshmem_rs_resident_blocks(per_multiprocessor, wanted);
}

}  // namespace rocshmem_compat

inline int nvshmemx_collective_launch_query_gridsize(const void* func, dim3 block_dims,
                                                     void** /*args*/, size_t shared_mem,
                                                     int* gridsize) {
  *gridsize = static_cast<int>(rocshmem_compat::resident_blocks(func, block_dims, shared_mem, 1));
  return *gridsize == 0 ? 1 : 0;
}

// An empty grid stands for the largest. No PE waits for another here.
inline int nvshmemx_collective_launch(const void* func, dim3 grid_dims, dim3 block_dims,
                                      void** args, size_t shared_mem,
                                      ROCSHMEM_LAUNCHER(Stream_t) stream) {
  const uint64_t wanted = uint64_t{grid_dims.x} * grid_dims.y * grid_dims.z;
  const uint32_t most =
      rocshmem_compat::resident_blocks(func, block_dims, shared_mem, wanted == 0 ? 1 : wanted);
  if (most == 0) return 1;
  return ROCSHMEM_LAUNCHER(LaunchCooperativeKernel)(func, wanted == 0 ? dim3(most) : grid_dims,
                                                    block_dims, args, shared_mem, stream);
}

#endif

#if defined(__HIP__) || defined(__CUDACC__)

namespace rocshmem_compat {

// `status` and `values` are in the GPU's memory, and are read in stream order. Each unit has its
// own kernel, as it has its own context.
template <class T>
static __global__ void wait_for_all(const T* variables, size_t count, const int* status, int cmp,
                                    T value, const T* values) {
  const bool has_values = values != nullptr;
  await<Wanted::All, true>(By<Thread>(), variables, count, nullptr, status, cmp,
                           has_values ? values : &value, has_values ? 1 : 0);
}

template <class T>
static void launch_wait(const T* variables, size_t count, const int* status, int cmp, T value,
                        const T* values, Stream stream) {
  rocshmem_rs_quiet(0, nullptr);  // Ends an init that has waited for the choice of GPU.
  void* arguments[] = {&variables, &count, &status, &cmp, &value, &values};
  const auto* kernel = reinterpret_cast<const void*>(wait_for_all<T>);
  const auto error = ROCSHMEM_RUNTIME(LaunchKernel)(kernel, dim3(1), dim3(1), arguments, 0, stream);
  if (error != 0) rocshmem_rs_fail(ROCSHMEM_RUNTIME(GetErrorString)(error));
}

}  // namespace rocshmem_compat

// They are templates, so that only a unit that calls one gets its kernel.
// NOLINTBEGIN(bugprone-macro-parentheses): T is a type.
#define ROCSHMEM_NV_STREAM_WAITS(name, T)                                                     \
  template <class Same = T>                                                                   \
  static void nvshmemx_##name##_wait_until_all_on_stream(T* ivars, size_t nelems,             \
                                                         const int* status, int cmp, T value, \
                                                         rocshmem_compat::Stream stream) {    \
    rocshmem_compat::launch_wait<Same>(ivars, nelems, status, cmp, value, nullptr, stream);   \
  }                                                                                           \
  template <class Same = T>                                                                   \
  static void nvshmemx_##name##_wait_until_all_vector_on_stream(                              \
      T* ivars, size_t nelems, const int* status, int cmp, const T* values,                   \
      rocshmem_compat::Stream stream) {                                                       \
    rocshmem_compat::launch_wait<Same>(ivars, nelems, status, cmp, 0, values, stream);        \
  }
// NOLINTEND(bugprone-macro-parentheses)
ROCSHMEM_WAIT_TYPES(ROCSHMEM_NV_STREAM_WAITS)

#endif
