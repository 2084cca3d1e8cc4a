// The registered memory that WQEs name: the heap, the bounce region and the program's buffers.
//
// The host adds and removes heap pieces and buffers while kernels run, so what it changes is read
// with atomic loads, which no cache serves stale. A piece or buffer never changes while a transfer
// uses it. A search also reads other buffers, which can change, so it checks its match by version.
#pragma once

#include "../detail/health.hpp"

namespace rocshmem::net {

inline constexpr uint32_t NO_REGION = abi::REGIONS;

ROCSHMEM_INLINE const abi::Network* network_of(const abi::State* state) {
  return reinterpret_cast<const abi::Network*>(state->network);
}

ROCSHMEM_INLINE const abi::LocalRegion& region_at(const abi::Network* network, uint32_t region) {
  // NOLINTNEXTLINE(clang-analyzer-security.ArrayBound): the regions follow it in memory.
  return reinterpret_cast<const abi::LocalRegion*>(network + 1)[region];
}

ROCSHMEM_INLINE bool lies_within(uint64_t offset, uint64_t bytes, uint64_t size) {
  return offset < size && bytes <= size - offset;
}

// The region that holds a range of this PE's, or NO_REGION. The heap takes no search.
ROCSHMEM_INLINE uint32_t region_of(const abi::Network* network, uint64_t address, uint64_t bytes) {
  const abi::LocalRegion& heap = region_at(network, abi::REGION_HEAP);
  if (lies_within(address - heap.address, bytes, heap.bytes)) return abi::REGION_HEAP;
  const uint32_t count = vendor::load(&network->region_count);
  ROCSHMEM_NO_UNROLL
  for (uint32_t region = abi::FIRST_BUFFER_REGION; region < count; ++region) {
    const abi::LocalRegion* buffer = &region_at(network, region);
    const auto holds_range = [&] {
      const uint64_t start = vendor::load(&buffer->address);
      return lies_within(address - start, bytes, vendor::load(&buffer->bytes));
    };
    if (!holds_range()) continue;
    // Acquire: the host wrote the other fields, which the poster goes on to read, before this one.
    const uint32_t version = vendor::load_acquire(&buffer->version);
    if (version == 0 || !holds_range()) continue;
    vendor::fence_acq_rel();  // Acquire: the version is read again after the bounds.
    if (vendor::load(&buffer->version) == version) return region;
  }
  return NO_REGION;
}

// For direct queues, a key of the piece that holds a heap address of this PE's. `column` is a PE
// for its rkey, or the number of PEs for this PE's lkey.
ROCSHMEM_INLINE uint32_t piece_key(const abi::Network* network, uint64_t address, uint32_t column) {
  const uint64_t offset = address - region_at(network, abi::REGION_HEAP).address;
  const uint32_t piece = vendor::load(reinterpret_cast<const uint16_t*>(network->piece_numbers) +
                                      offset / abi::PIECE_ALIGNMENT);
  return vendor::load(reinterpret_cast<const uint32_t*>(network->piece_keys) +
                      (piece * (network->n_pes + 1) + column));
}

}  // namespace rocshmem::net
