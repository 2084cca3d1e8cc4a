// Whether strict mode is on. Only the instrumented image of a module has its code.
#pragma once

#include "../detail/heap.hpp"

namespace rocshmem::detail::strict {

#if defined(ROCSHMEM_INSTRUMENTED) || defined(ROCSHMEM_CHECK)
inline constexpr bool COMPILED = true;
#else
inline constexpr bool COMPILED = false;
#endif

ROCSHMEM_INLINE abi::StrictState* strict_of(const abi::State* state) {
  return reinterpret_cast<abi::StrictState*>(state->strict);
}

ROCSHMEM_INLINE bool is_on(const abi::ContextData& data) {
  return strict_of(state_of(data)) != nullptr;
}

}  // namespace rocshmem::detail::strict
