// What the loader reads from a module, and what it writes there.
#pragma once

#include "context.hpp"

// The build helper defines ROCSHMEM_MODULE: one source file is one module.
#if defined(ROCSHMEM_MODULE)

#include "vendor/language.hpp"

#ifndef ROCSHMEM_WAVE_SIZE
#define ROCSHMEM_WAVE_SIZE 0
#endif

// NOLINTBEGIN(misc-definitions-in-headers)
extern "C" {
__constant__ rocshmem::abi::ModuleInfo rocshmem_module_info = {
    rocshmem::abi::HASH, rocshmem::ModuleIpc::enabled, rocshmem::ModuleNetwork::enabled,
    ROCSHMEM_WAVE_SIZE, 0};
__constant__ rocshmem::Context<> rocshmem_module_context;
}
// NOLINTEND(misc-definitions-in-headers)

namespace rocshmem {

// The context of the world that loaded this module, for code that is not handed one.
ROCSHMEM_INLINE const Context<>& default_context() { return rocshmem_module_context; }

}  // namespace rocshmem

#endif
