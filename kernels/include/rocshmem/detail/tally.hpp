// Statistics. Only the instrumented image of a module has this code.
#pragma once

#include "route.hpp"

namespace rocshmem::detail {

// Counts one call of the group's towards `pe`. A collective counts towards the caller.
template <class Group, class Ctx>
ROCSHMEM_INLINE void tally([[maybe_unused]] const Ctx& ctx, [[maybe_unused]] Operation operation,
                           [[maybe_unused]] uint64_t bytes, [[maybe_unused]] int pe) {
#if defined(ROCSHMEM_INSTRUMENTED)
  if (Group::rank() != 0) return;
  abi::State* state = state_of(ctx.data);
  auto* tallies = reinterpret_cast<abi::Tally*>(state->tallies);
  if (tallies == nullptr) return;
  abi::Tally* entry =
      tallies + static_cast<size_t>(operation) * state->world.n_pes + world_pe(ctx.data, pe);
  vendor::update<abi::AtomicOp::Add>(&entry->calls, uint64_t{1});
  vendor::update<abi::AtomicOp::Add>(&entry->bytes, bytes);
#endif
}

}  // namespace rocshmem::detail
