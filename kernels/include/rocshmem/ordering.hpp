// Fence and quiet. Each covers the caller's operations, and those that a group barrier ordered
// before it; a group form therefore covers the whole group's.
#pragma once

#include "context.hpp"
#include "detail/route.hpp"
#include "groups.hpp"

namespace rocshmem {

// Earlier puts and atomics reach each PE before later ones do. It completes nothing.
template <class Group = Thread, class Ctx>
ROCSHMEM_INLINE void fence(const Ctx& /*ctx*/) {
  Group::sync();
  // Release for the stores that follow; the barriers on both sides extend it to the group.
  if (Group::rank() == 0) vendor::fence_acq_rel();
  Group::sync();
}

// Earlier operations are complete, and visible to every PE.
template <class Group = Thread, class Ctx>
ROCSHMEM_INLINE void quiet(const Ctx& /*ctx*/) {
  Group::sync();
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
