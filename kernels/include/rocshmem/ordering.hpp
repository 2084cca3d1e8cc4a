// Fence and quiet. Each covers the caller's operations, and those that a group barrier ordered
// before it; a group form therefore covers the whole group's.
#pragma once

#include "context.hpp"
#include "detail/network.hpp"
#include "groups.hpp"
#include "strict/delivery.hpp"

namespace rocshmem {
namespace detail {

// Synchronizes the group, so that one thread's release then covers the stores of all. A barrier
// alone would not do: on AMD GPUs it does not wait for vendor::store_remote.
template <class Group>
ROCSHMEM_INLINE void sync_stores() {
  if constexpr (!std::is_same_v<Group, Thread>) vendor::finish_remote_stores();
  Group::sync();
}

// The group's first thread calls `order_network`, and then fences.
template <class Group, Wait wait, class OrderNetwork>
ROCSHMEM_INLINE void order(OrderNetwork order_network) {
  sync_stores<Group>();
  if (Group::rank() == 0) {
    order_network();
    // Release for the stores that follow; the barriers on both sides extend it to the group.
    // Completion also orders earlier stores before later loads, which takes the full fence.
    wait == Wait::Yes ? vendor::fence_seq_cst() : vendor::fence_acq_rel();
  }
  Group::sync();
}

template <Wait wait>
inline constexpr strict::Verb STRICT_VERB =
    wait == Wait::Yes ? strict::Verb::Complete : strict::Verb::Fence;

// In strict mode a fence waits for the network, since the host delivers held operations by another
// path, on which they could overtake a fence that is only queued.
template <Wait wait, class Ctx>
ROCSHMEM_INLINE Wait network_wait(const Ctx& ctx) {
  return strict::COMPILED && strict::is_on(ctx.data) ? Wait::Yes : wait;
}

template <class Group, Wait wait, class Ctx>
ROCSHMEM_INLINE void order_towards_all(const Ctx& ctx) {
  order<Group, wait>([&] {
    strict::order(ctx.data, STRICT_VERB<wait>);
    order_all(ctx, network_wait<wait>(ctx));
  });
}

// A hardware fence cannot be narrowed to one peer, but a wait for the network can.
template <class Group, Wait wait, class Ctx>
ROCSHMEM_INLINE void order_towards(const Ctx& ctx, int pe) {
  // An empty range, so that only the PE is checked.
  const bool exists = admit<char>(ctx.data, Operation::Fence, nullptr, 0, pe);
  order<Group, wait>([&] {
    if (!exists) return;
    strict::order(ctx.data, STRICT_VERB<wait>, pe);
    order_one(ctx, pe, network_wait<wait>(ctx));
  });
}

}  // namespace detail

// Earlier puts and atomics reach each PE before later ones do. It completes nothing.
template <class Group = Thread, class Ctx>
ROCSHMEM_INLINE void fence(const Ctx& ctx) {
  detail::order_towards_all<Group, net::Wait::No>(ctx);
}

// Earlier operations are complete, and visible to every PE.
template <class Group = Thread, class Ctx>
ROCSHMEM_INLINE void quiet(const Ctx& ctx) {
  detail::order_towards_all<Group, net::Wait::Yes>(ctx);
}

// The same for the operations that target one PE.
template <class Group = Thread, class Ctx>
ROCSHMEM_INLINE void fence(const Ctx& ctx, int pe) {
  detail::order_towards<Group, net::Wait::No>(ctx, pe);
}

template <class Group = Thread, class Ctx>
ROCSHMEM_INLINE void quiet(const Ctx& ctx, int pe) {
  detail::order_towards<Group, net::Wait::Yes>(ctx, pe);
}

}  // namespace rocshmem
