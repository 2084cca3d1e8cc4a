// Gives each translation unit of a <<<>>> program the default context. Without relocatable device
// code each has its own variable, and registers a function that fills it. The library calls that at
// init, or at once if the unit is loaded later.
#pragma once

#include <cassert>

#include "library.hpp"

// The build helper's modules have the variable already, and a loader that fills it.
#if !defined(ROCSHMEM_MODULE)

// It is not static, because a module's is found by its name.
extern "C" {
// NOLINTNEXTLINE(misc-definitions-in-headers)
__constant__ ROCSHMEM_ONE_IF_LINKED ROCSHMEM_NATIVE::Context<> rocshmem_module_context;
}

namespace ROCSHMEM_NATIVE {

// Without a job there is nobody to report to, so this is the one call that ends its kernel.
ROCSHMEM_INLINE const Context<>& default_context() {
  if (__builtin_expect(rocshmem_module_context.data.state == 0, 0)) {
    __assert_fail(
        "rocshmem_init has run: this kernel has no context, because it runs before rocshmem_init, "
        "after rocshmem_finalize, or from a module without rocshmem_hipmodule_init. If no GPU was "
        "set before nvshmem_init, that ends with the first allocation, barrier or collective "
        "launch",
        __FILE__, __LINE__, "rocshmem");
    __builtin_unreachable();
  }
  return rocshmem_module_context;
}

}  // namespace ROCSHMEM_NATIVE

namespace rocshmem_compat {
namespace {  // NOLINT(misc-anonymous-namespace-in-header): each unit needs its own.

// CUDA's first launch of a kernel that can fail an assertion waits for all running kernels. This
// one takes that wait, before any of them can be waiting for a peer.
__global__ void rocshmem_first_launch() { static_cast<void>(native::default_context()); }

struct Unit {
  Unit() {
    rocshmem_rs_register_unit(fill, abi::HASH, ROCSHMEM_NETWORK != 0,
                              native::detail::strict::COMPILED);
  }
  ~Unit() { rocshmem_rs_unregister_unit(fill); }

  // Gives the variable's address, at which the library keeps it current as the heap grows.
  static void* fill(const abi::ContextData* data) {
    void* address = nullptr;
    // The copy may return before it has landed, and kernels may run on any stream.
    if (ROCSHMEM_RUNTIME(GetSymbolAddress)(&address, rocshmem_module_context) == 0 &&
        ROCSHMEM_RUNTIME(MemcpyToSymbol)(rocshmem_module_context, data, sizeof *data) == 0) {
      if (data->state != 0) rocshmem_first_launch<<<1, 1>>>();
      return ROCSHMEM_RUNTIME(StreamSynchronize)(nullptr) == 0 ? address : nullptr;
    }
    // The error is ours, and the program must not find it.
    static_cast<void>(ROCSHMEM_RUNTIME(GetLastError)());
    return nullptr;
  }
};

const Unit UNIT;

}  // namespace
}  // namespace rocshmem_compat

#endif
