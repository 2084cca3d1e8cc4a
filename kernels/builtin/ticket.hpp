// An event after a short collective would take as long as the collective. So a kernel may instead
// be given a ticket, a number that it shows as it ends. If the team's next call is on another
// stream, that stream waits for the number first. `device/src/order.rs` hands them out.
#pragma once

#include <rocshmem/device.hpp>

namespace rocshmem::detail {

// The last step of every thread. A `ticket` of 0 is none.
ROCSHMEM_INLINE void show_ticket(const Team<>& team, uint64_t ticket) {
  if (ticket == 0) return;
  sync_stores<Block>();
  if (Block::rank() != 0) return;
  abi::SyncWords* words = sync_words(team);
  vendor::fence_among_blocks();  // Release: all that this block has done.
  if (gridDim.x > 1) {
    if (vendor::update_among_blocks<AtomicOp::Add>(&words->ended, uint64_t{1}) != gridDim.x - 1)
      return;
    vendor::store(&words->ended, uint64_t{0});
    vendor::fence_among_blocks();  // Acquire and release: the same of the other blocks.
  }
  vendor::store(&words->ticket, ticket);
}

}  // namespace rocshmem::detail
