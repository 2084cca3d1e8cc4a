// The bounds of a heap that grows.
//
// A context holds a snapshot of the heap's size, from when the host made it. The live size is in
// the PE's State: the host raises it on every PE before an allocation returns on any, and lowers it
// only past memory that has been freed. So every live allocation below the snapshot is mapped, and
// the fast paths test the snapshot alone, which costs no load. Only what it refuses is tested
// against the live size.
#pragma once

#include "health.hpp"

namespace rocshmem::detail {

// It wraps for what lies below the users' bytes, as the team slots do, so no bound admits those.
ROCSHMEM_INLINE uint64_t offset_of(const abi::ContextData& data, const void* address) {
  return address_of(address) - data.heap;
}

// A relaxed load will do: whatever told the caller of a new allocation came after the host's store.
ROCSHMEM_INLINE uint64_t live_heap_size(const abi::ContextData& data) {
  // Otherwise the addresses below are computed ahead, and take registers from the fast path.
  const abi::State* state = vendor::opaque(state_of(data));
#if defined(ROCSHMEM_FIXED_RANGES)
  // The C core also has contexts whose `heap` is a range of global variables, which never grows.
  if (data.heap != state->world.heap) return data.heap_size;
#endif
  return vendor::load(&state->heap_size);
}

// Whether `size` is less than the heap's size, however old the context is.
ROCSHMEM_INLINE bool is_below_heap_size(const abi::ContextData& data, uint64_t size) {
  return __builtin_expect(size < data.heap_size, 1) || size < live_heap_size(data);
}

ROCSHMEM_INLINE bool is_in_heap(const abi::ContextData& data, const void* address) {
  return is_below_heap_size(data, offset_of(data, address));
}

}  // namespace rocshmem::detail
