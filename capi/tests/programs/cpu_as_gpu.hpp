// Lets a host program run the device's side of the C++ interfaces, on the CPU back end. The program
// is its own module, and its main thread plays a block of one thread. With -DON_DEVICE, the
// routines of both sides are the device's.
#pragma once

#include <cstring>

// Stands in for a GPU's runtime.
#define ROCSHMEM_RUNTIME(name) name
#define ROCSHMEM_MODULE
namespace rocshmem_compat {
using Module = void*;
inline bool write_variable(Module variable, const char* /*name*/, const void* value, size_t bytes) {
  memcpy(variable, value, bytes);
  return true;
}
}  // namespace rocshmem_compat

#include <rocshmem/compat/platform.hpp>

#if defined(ON_DEVICE)
#undef ROCSHMEM_DEVICE_PASS
#define ROCSHMEM_DEVICE_PASS 1
#endif

// A host call may have run a kernel on this thread, so this precedes each of the device's.
inline void play_a_block() {
  using namespace rocshmem_native;
  constexpr auto* GO_ON =
      +[](uint64_t /*scheduler*/, abi::Pause /*why*/, uint64_t value) { return value; };
  static const abi::CpuThread THREAD{
      {}, {}, {1, 1, 1}, {1, 1, 1}, 1, 0, reinterpret_cast<uint64_t>(GO_ON), 0};
  vendor::this_thread = &THREAD;
}
