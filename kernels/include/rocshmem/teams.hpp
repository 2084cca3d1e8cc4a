// Queries on teams. The host makes them, and kernels take them by value.
#pragma once

#include "context.hpp"
#include "detail/route.hpp"

namespace rocshmem {

// The team of all PEs, from any context, even an invalid one.
template <class Ctx>
ROCSHMEM_INLINE Ctx team_world(const Ctx& ctx) {
  Ctx world = ctx;
  // Only the world has no table of members. Its contexts need no load from the State.
  if (ctx.data.members != 0 || !ctx.is_valid()) world.data = detail::state_of(ctx.data)->world;
  world.data.id = 0;
  return world;
}

// The number in `to` of `from`'s member `pe`; -1 if either team lacks it.
template <class Ctx>
ROCSHMEM_INLINE int translate_pe(const Ctx& from, int pe, const Ctx& to) {
  if (!detail::exists(from.data, pe)) return -1;
  const int wanted = detail::world_pe(from.data, pe);
  if (to.data.members == 0) return detail::exists(to.data, wanted) ? wanted : -1;
  for (int member = 0; member < to.n_pes(); ++member) {
    if (detail::world_pe(to.data, member) == wanted) return member;
  }
  return -1;
}

}  // namespace rocshmem
