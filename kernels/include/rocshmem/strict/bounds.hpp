// Strict mode's checks of a call: its range lies in one allocation, and its context is alive.
//
// The host keeps a sorted table of the allocations behind a sequence lock: StrictState::version is
// odd while it rewrites the table. Kernels only read.
#pragma once

#include "mode.hpp"

namespace rocshmem::detail::strict {

// The bytes from `offset` to the end of its allocation, or 0.
ROCSHMEM_INLINE uint64_t search(const abi::StrictState* strict, uint64_t offset) {
  const auto* allocations = reinterpret_cast<const abi::Allocation*>(strict + 1);
  uint64_t end = 0;
  for (uint64_t low = 0, high = vendor::load(&strict->allocations); low < high;) {
    const uint64_t middle = (low + high) / 2;
    if (vendor::load(&allocations[middle].start) <= offset) {
      end = vendor::load(&allocations[middle].end);
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return end > offset ? end - offset : 0;
}

// How many of the bytes at `offset` are in its allocation. The host may be rewriting the table, so
// a shortfall counts only if the version shows that it was not.
ROCSHMEM_OUT_OF_LINE uint64_t look_up(abi::State* state, uint64_t offset, uint64_t bytes) {
  const abi::StrictState* strict = strict_of(state);
  if (search(strict, offset) >= bytes) return bytes;
  do {
    // Acquire: the host finished the table before it made the version even.
    const uint64_t version = vendor::load_acquire(&strict->version);
    const uint64_t room = search(strict, offset);
    vendor::fence_acq_rel();  // The search precedes the second look at the version.
    if (version % 2 == 0 && vendor::load(&strict->version) == version) return smaller(room, bytes);
  } while (!yield_and_check_failed(state));
  return 0;
}

ROCSHMEM_INLINE bool is_alive(const abi::ContextData& data) {
  const abi::State* state = state_of(data);
  // The pool's contexts are numbered from 1. A default context's id is 0, which wraps.
  const bool is_pooled = data.id - 1 < state->pool_size;
  if (is_pooled && vendor::load(reinterpret_cast<const uint32_t*>(state->pool) + data.id - 1) == 0)
    return false;
  return vendor::load(&reinterpret_cast<const abi::SyncWords*>(data.sync)->generation) ==
         data.generation;
}

ROCSHMEM_INLINE uint64_t allocated(const abi::ContextData& data, const void* address,
                                   uint64_t bytes) {
  return vendor::indirect(&look_up)(state_of(data), offset_of(data, address), bytes);
}

// Whether strict mode allows a range that has passed the usual checks.
ROCSHMEM_INLINE bool allows(const abi::ContextData& data, const void* address, uint64_t bytes) {
  return !is_on(data) || (is_alive(data) && allocated(data, address, bytes) == bytes);
}

// Fails the job for a call that strict mode does not allow.
ROCSHMEM_INLINE void refuse(const abi::ContextData& data, abi::Operation operation,
                            const void* address, uint64_t bytes, int pe) {
  report(state_of(data), is_alive(data) ? abi::Problem::Unallocated : abi::Problem::Destroyed,
         operation, pe, address, allocated(data, address, bytes), bytes);
}

}  // namespace rocshmem::detail::strict
