// The only place that tests for a GPU runtime. A host compiler gets the host's routines alone.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#if defined(__HIP__)
#include <hip/hip_runtime.h>
#if __has_include(<hip/hip_fp16.h>) && __has_include(<hip/hip_bf16.h>)
#include <hip/hip_bf16.h>
#include <hip/hip_fp16.h>
#define ROCSHMEM_NARROW_TYPES(X) X(half, __half) X(bfloat16, __hip_bfloat16)
#endif
#define ROCSHMEM_RUNTIME(name) hip##name
#elif defined(__CUDACC__)
#include <cuda.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#define ROCSHMEM_NARROW_TYPES(X) X(half, __half) X(bfloat16, __nv_bfloat16)
#define ROCSHMEM_RUNTIME(name) cuda##name
#endif

// Programs say `using namespace rocshmem`, and have their own Block, Context or put. So the device
// library gets another namespace, unless the program has asked for it by including it first.
#if defined(ROCSHMEM_INLINE)
#define ROCSHMEM_NATIVE rocshmem
#else
#define ROCSHMEM_NATIVE rocshmem_native
#define rocshmem rocshmem_native
#if defined(ROCSHMEM_RUNTIME)
#include "../device.hpp"
#else
#include "../abi.hpp"
#endif
#undef rocshmem
#endif

#if defined(ROCSHMEM_RUNTIME)
// Marks a routine of both sides, and keeps code that only a GPU compiler gets.
#define ROCSHMEM_BOTH __host__ ROCSHMEM_INLINE
#define ROCSHMEM_FOR_KERNELS(...) __VA_ARGS__
#else
#define ROCSHMEM_BOTH inline
#define ROCSHMEM_FOR_KERNELS(...)
#endif

// Marks a device variable that every unit defines. Only relocatable device code links them
// together.
#if defined(__CUDACC_RDC__) || defined(__CLANG_RDC__)
#define ROCSHMEM_ONE_IF_LINKED inline
#else
#define ROCSHMEM_ONE_IF_LINKED
#endif

#if defined(__HIP_DEVICE_COMPILE__) || defined(__CUDA_ARCH__)
#define ROCSHMEM_DEVICE_PASS 1
#else
#define ROCSHMEM_DEVICE_PASS 0
#endif

namespace rocshmem_compat {

namespace native = ROCSHMEM_NATIVE;
namespace abi = native::abi;

#if defined(ROCSHMEM_NARROW_TYPES)
template <class T>
inline constexpr bool is_half = std::is_same_v<T, __half>;
#else
#define ROCSHMEM_NARROW_TYPES(X)
template <class T>
inline constexpr bool is_half = false;
#endif

#if defined(__HIP__)

using Stream = hipStream_t;
using Module = hipModule_t;

inline bool write_variable(Module module, const char* name, const void* value, size_t bytes,
                           Stream stream) {
  hipDeviceptr_t address{};
  size_t size = 0;
  return hipModuleGetGlobal(&address, &size, module, name) == hipSuccess && size == bytes &&
         hipMemcpyAsync(address, value, bytes, hipMemcpyHostToDevice, stream) == hipSuccess &&
         hipStreamSynchronize(stream) == hipSuccess;
}

#elif defined(__CUDACC__)

using Stream = cudaStream_t;
using Module = CUmodule;

inline bool write_variable(Module module, const char* name, const void* value, size_t bytes,
                           Stream stream) {
  CUdeviceptr address{};
  size_t size = 0;
  return cuModuleGetGlobal(&address, &size, module, name) == CUDA_SUCCESS && size == bytes &&
         cuMemcpyHtoDAsync(address, value, bytes, stream) == CUDA_SUCCESS &&
         cuStreamSynchronize(stream) == CUDA_SUCCESS;
}

#else

using Stream = void*;

#endif

}  // namespace rocshmem_compat
