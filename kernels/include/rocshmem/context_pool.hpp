// Contexts that a group takes from a lock-free pool, so that its fences and quiets do not wait for
// other groups' operations.
//
// The pool is a counting semaphore, State::pool_claims, and a flag for each context. A taker first
// claims one unit of the count, and then searches for a clear flag, which it swaps to 1. A returner
// clears its flag first, and then lowers the count. So there are never more set flags than
// successful claims, and every search ends.
#pragma once

#include "ordering.hpp"

namespace rocshmem {
namespace detail {

// A context's id, or 0 if the pool is empty. Adding UINT32_MAX subtracts 1.
ROCSHMEM_INLINE uint32_t take_context(abi::State* state) {
  using abi::AtomicOp;
  const uint32_t size = state->pool_size;
  // A failing claim raises the count for a moment. Without this test, groups that keep retrying
  // could hold it above the size for ever, although every context is back.
  if (vendor::load(&state->pool_claims) >= size) return 0;
  const uint32_t claims = vendor::update<AtomicOp::Add>(&state->pool_claims, 1U);
  if (claims >= size) {
    vendor::update<AtomicOp::Add>(&state->pool_claims, UINT32_MAX);
    return 0;
  }
  auto* taken = reinterpret_cast<uint32_t*>(state->pool);
  uint32_t index = claims;
  while (vendor::update<AtomicOp::Swap>(taken + index, 1U) != 0) index = (index + 1) % size;
  return index + 1;
}

ROCSHMEM_INLINE void return_context(abi::State* state, uint32_t id) {
  using abi::AtomicOp;
  auto* taken = reinterpret_cast<uint32_t*>(state->pool);
  if (id > state->pool_size || vendor::update<AtomicOp::Swap>(taken + id - 1, 0U) == 0) {
    report(state, Problem::ContextNotHeld, Operation::Fence, ANY_PE, nullptr, 0, 0);
    return;
  }
  vendor::update<AtomicOp::Add>(&state->pool_claims, UINT32_MAX);
}

}  // namespace detail

// Gives every thread of the group the same new context on `team`'s team. If the pool is empty
// (ROCSHMEM_MAX_NUM_CONTEXTS), the outcome is NoContext and `*context` is invalid.
template <class Group = Block, class Ctx>
ROCSHMEM_INLINE Status create_context(const Ctx& team, Ctx* context) {
  const bool is_team =
      team.is_valid() &&
      vendor::load(&reinterpret_cast<abi::SyncWords*>(team.data.sync)->generation) ==
          team.data.generation;
  Ctx created = team;
  uint32_t id = 0;
  if (is_team && Group::rank() == 0) id = detail::take_context(detail::state_of(team.data));
  created.data.id = static_cast<uint32_t>(Group::first(id));
  if (created.data.id == 0) {
    created.data.my_pe = -1;
    created.data.n_pes = 0;
    created.data.generation = 0;
  }
  *context = created;
  Group::sync();  // `*context` may be shared.
  if (!is_team) return {Outcome::InvalidTeam};
  return {created.data.id == 0 ? Outcome::NoContext : Outcome::Ok};
}

// Completes the context's operations, and gives it back. Default and invalid contexts stay.
template <class Group = Block, class Ctx>
ROCSHMEM_INLINE void destroy_context(const Ctx& context) {
  const uint32_t id = context.data.id;
  abi::State* state = detail::state_of(context.data);
  quiet<Group>(context);
  if (id != 0 && Group::rank() == 0) detail::return_context(state, id);
  Group::sync();
}

}  // namespace rocshmem
