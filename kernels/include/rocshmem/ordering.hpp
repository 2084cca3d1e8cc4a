// Fence and quiet. Each covers the caller's operations, and those that a group barrier ordered
// before it; a group form therefore covers the whole group's.
#pragma once

#include "context.hpp"
#include "detail/route.hpp"
#include "groups.hpp"

namespace rocshmem {
namespace detail {

// After it, one member's release covers the stores of all. Not every vendor's barrier waits for
// them.
template <class Group>
ROCSHMEM_INLINE void pool_stores() {
  if constexpr (!std::is_same_v<Group, Thread>) vendor::finish_remote_stores();
  Group::sync();
}

}  // namespace detail

// Earlier puts and atomics reach each PE before later ones do. It completes nothing.
template <class Group = Thread, class Ctx>
ROCSHMEM_INLINE void fence(const Ctx& /*ctx*/) {
  detail::pool_stores<Group>();
  // Release for the stores that follow; the barriers on both sides extend it to the group.
  if (Group::rank() == 0) vendor::fence_acq_rel();
  Group::sync();
}

// Earlier operations are complete, and visible to every PE.
template <class Group = Thread, class Ctx>
ROCSHMEM_INLINE void quiet(const Ctx& /*ctx*/) {
  detail::pool_stores<Group>();
  // Completion also orders earlier stores before later loads, which takes the full fence.
  if (Group::rank() == 0) vendor::fence_seq_cst();
  Group::sync();
}

// The same for the operations aimed at one PE. A hardware fence cannot be narrowed to one peer.
template <class Group = Thread, class Ctx>
ROCSHMEM_INLINE void fence(const Ctx& ctx, int pe) {
  detail::admit<char>(ctx.data, abi::Operation::Fence, nullptr, 0, pe);
  fence<Group>(ctx);
}

template <class Group = Thread, class Ctx>
ROCSHMEM_INLINE void quiet(const Ctx& ctx, int pe) {
  detail::admit<char>(ctx.data, abi::Operation::Fence, nullptr, 0, pe);
  quiet<Group>(ctx);
}

}  // namespace rocshmem
