// Where a context meets the network. Under NetworkOff none of this leaves any code.
#pragma once

#include "../context.hpp"
#include "../net/transport.hpp"
#include "route.hpp"

namespace rocshmem::detail {

using net::Wait;

template <class Ctx>
ROCSHMEM_INLINE bool uses_network(const Ctx& ctx) {
  return Ctx::has_network && __builtin_expect(ctx.data.uses_network != 0, 0);
}

// Whether `pe`, which exists, is reached through the network.
template <class Ctx>
ROCSHMEM_INLINE bool is_remote(const Ctx& ctx, int pe) {
  return __builtin_expect(!is_mapped(ctx, pe), 0);
}

template <class Ctx>
ROCSHMEM_INLINE net::Route route_to(const Ctx& ctx, int pe) {
  return {state_of(ctx.data), ctx.data.id, world_pe(ctx.data, pe)};
}

// One thread orders, or completes, the context's network work that was posted before this call.
template <class Ctx>
ROCSHMEM_INLINE void order_all(const Ctx& ctx, Wait wait) {
  if constexpr (Ctx::has_network) {
    if (uses_network(ctx))
      vendor::indirect (&net::order_all)(state_of(ctx.data), ctx.data.id, wait, ANY_PE);
  }
}

// The same towards one PE, which exists.
template <class Ctx>
ROCSHMEM_INLINE void order_one(const Ctx& ctx, int pe, Wait wait) {
  if constexpr (Ctx::has_network) {
    if (is_remote(ctx, pe)) vendor::indirect (&net::order_one)(route_to(ctx, pe), wait);
  }
}

template <class Ctx>
ROCSHMEM_INLINE bool needs_flush(const Ctx& ctx) {
  return Ctx::has_network && __builtin_expect(ctx.data.needs_flush != 0, 0);
}

// Follows an acquire: on some GPUs a NIC's flag can show before the data that it vouches for.
template <class Ctx>
ROCSHMEM_INLINE void acquire_from_nic(const Ctx& ctx) {
  if constexpr (Ctx::has_network) {
    if (needs_flush(ctx)) vendor::indirect (&net::flush_inbound)(state_of(ctx.data));
  }
}

}  // namespace rocshmem::detail
