// Code with the network compiled in is lean: a kernel with puts, gets, atomics, signals and waits
// fits 32 registers, and so has full occupancy. What is rare or long runs in functions, and calls
// share no values. Calls cost time, so code without the network has everything in line.
#pragma once

#include "../context.hpp"

#if ROCSHMEM_NETWORK && !ROCSHMEM_ALL_MAPPED
#define ROCSHMEM_LEAN 1
// The declaration of a rare function, and its name in a call.
#define ROCSHMEM_RARE ROCSHMEM_OUT_OF_LINE
#define ROCSHMEM_CALL_RARE(function) vendor::indirect(&(function))
#else
#define ROCSHMEM_LEAN 0
#define ROCSHMEM_RARE ROCSHMEM_INLINE
#define ROCSHMEM_CALL_RARE(function) function
#endif

namespace rocshmem::detail {

// For code whose kernels have registers to spare, and must make no call through a pointer.
#if defined(ROCSHMEM_CALLS_DIRECTLY)
inline constexpr bool CALLS_DIRECTLY = true;
#else
inline constexpr bool CALLS_DIRECTLY = false;
#endif

inline constexpr bool IS_LEAN = ROCSHMEM_LEAN != 0;

// Keeps the compiler from sharing what it computes from these with other calls, and so from holding
// that in registers in between.
template <class... Values>
ROCSHMEM_INLINE void forget([[maybe_unused]] Values&... values) {
  if constexpr (IS_LEAN) ((values = vendor::opaque(values)), ...);
}

template <class Value>
ROCSHMEM_INLINE Value forgotten(Value value) {
  forget(value);
  return value;
}

ROCSHMEM_INLINE unsigned unhoisted(unsigned value) {
  return IS_LEAN ? vendor::unhoisted(value) : value;
}

// As `forget`, among calls of different kinds, for those that wait for an answer anyway.
template <abi::Operation kind>
ROCSHMEM_INLINE int for_kind(int pe) {
  return IS_LEAN ? vendor::distinct<kind>(pe) : pe;
}

}  // namespace rocshmem::detail

#undef ROCSHMEM_LEAN
