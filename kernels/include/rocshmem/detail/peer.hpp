// The steps of every operation on a peer, mapped or not. The transfers check nothing and do not
// synchronize the group. Their local buffers are busy until `complete` or `finish_transfers`.
#pragma once

#include "lean_copy.hpp"
#include "network.hpp"
#include "packet.hpp"

namespace rocshmem::detail {

// A copy to or from a mapped peer. Lean code has depths of its own.
template <class Group, class Way, int depth, class Ctx, class T>
ROCSHMEM_INLINE void copy_mapped(T* dest, const T* source, size_t count) {
  if constexpr (Ctx::has_network && !CALLS_DIRECTLY) {
    copy_leanly<Group, Way>(dest, source, count);
  } else {
    copy<Group, Way, depth>(dest, source, count);
  }
}

template <class Group, int depth = MODEST_COPY_DEPTH, class Ctx, class T>
ROCSHMEM_INLINE void start_put(const Ctx& ctx, T* dest, const T* source, size_t count, int pe) {
  if constexpr (Ctx::has_network) {
    if (is_remote(ctx, pe))
      return net::put<Group>(route_to(ctx, pe), dest, source, count * sizeof(T));
  }
  copy_mapped<Group, Outbound, depth, Ctx>(on_peer(ctx, dest, pe), source, count);
}

template <class Group, int depth = MODEST_COPY_DEPTH, class Ctx, class T>
ROCSHMEM_INLINE void start_get(const Ctx& ctx, T* dest, const T* source, size_t count, int pe) {
  if constexpr (Ctx::has_network) {
    if (is_remote(ctx, pe))
      return net::get<Group>(route_to(ctx, pe), dest, source, count * sizeof(T));
  }
  copy_mapped<Group, Inbound, depth, Ctx>(dest, on_peer(ctx, source, pe), count);
}

// Completes what the group has sent to, or asked of, peers that are not mapped. A release fence
// completes the rest.
template <class Group, class Ctx>
ROCSHMEM_INLINE void complete(const Ctx& ctx) {
  if (!uses_network(ctx)) return;
  Group::sync();
  if (Group::rank() == 0) order_all(ctx, Wait::Yes);
}

// Waits until the local buffers of the group's transfers with `pe` are free. Each has `bytes`, and
// a put that is short enough to be inline in its WQE has already read its source.
template <class Group, class Way, class Ctx>
ROCSHMEM_INLINE void finish_transfers(const Ctx& ctx, size_t bytes, int pe) {
  if (!is_remote(ctx, pe) || (std::is_same_v<Way, Outbound> && net::is_inline(bytes))) return;
  Group::sync();
  if (Group::rank() == 0) order_one(ctx, pe, Wait::Yes);
}

// One thread's store, which arrives whole and without further calls. If the caller expects its
// wave's other lanes to write the next words, those travel `in_rows`.
template <bool in_rows = false, class Ctx, class W>
ROCSHMEM_INLINE void put_word(const Ctx& ctx, W* dest, Like<W> value, int pe) {
  if constexpr (Ctx::has_network) {
    if (is_remote(ctx, pe)) {
      if constexpr (in_rows) return net::put_in_row(route_to(ctx, pe), dest, sizeof value, value);
      return net::put_value(route_to(ctx, pe), dest, sizeof value, value);
    }
  }
  vendor::store(on_peer(ctx, dest, pe), value);
}

// One thread's load.
template <class Ctx, class W>
ROCSHMEM_INLINE W get_word(const Ctx& ctx, const W* source, int pe) {
  if constexpr (Ctx::has_network) {
    if (is_remote(ctx, pe))
      return static_cast<W>(net::get_value(route_to(ctx, pe), source, sizeof *source));
  }
  return vendor::load(on_peer(ctx, source, pe));
}

// As put_word, for both words of a packet.
template <class Ctx>
ROCSHMEM_INLINE void post_packet(const Ctx& ctx, Packet* dest, uint64_t payload, uint32_t sequence,
                                 int pe) {
  const Chunk sealed = seal(payload, sequence);
  if constexpr (Ctx::has_network) {
    const auto packet = bit_cast<Packet>(sealed);
    if (is_remote(ctx, pe)) {
      return net::put_value(route_to(ctx, pe), dest, sizeof packet, packet.words[0],
                            packet.words[1]);
    }
  }
  vendor::store_remote(reinterpret_cast<Chunk*>(on_peer(ctx, dest, pe)), sealed);
}

// Fails the job unless both strides are positive, and keep the runs apart.
ROCSHMEM_INLINE bool admit_strides(const abi::ContextData& data, Operation operation,
                                   const void* address, ptrdiff_t dest_stride,
                                   ptrdiff_t source_stride, size_t run_length, int pe) {
  const ptrdiff_t least = smaller(dest_stride, source_stride);
  if (least >= 1 && static_cast<size_t>(least) >= run_length) return true;
  report(state_of(data), Problem::BadStride, operation, pe, address, run_length, least);
  return false;
}

// Elements from the start of the first run to the end of the last; SIZE_MAX on overflow.
ROCSHMEM_INLINE size_t strided_extent(size_t stride, size_t run_length, size_t runs) {
  if (runs - 1 > (SIZE_MAX - run_length) / stride) return SIZE_MAX;
  return (runs - 1) * stride + run_length;
}

template <class Group, class Way, class Ctx, class T>
ROCSHMEM_INLINE void move_run(const Ctx& ctx, T* dest, const T* source, size_t count, int pe) {
  if constexpr (std::is_same_v<Way, Outbound>) {
    start_put<Group>(ctx, dest, source, count, pe);
  } else {
    start_get<Group>(ctx, dest, source, count, pe);
  }
}

// The group copies a long run together. Short runs go to one thread each, as do those of a get that
// share a bounce buffer.
template <class Group, class Way, class Ctx, class T>
ROCSHMEM_INLINE void move_strided(const Ctx& ctx, T* dest, const T* source, size_t dest_stride,
                                  size_t source_stride, size_t run_length, size_t runs, int pe) {
  constexpr bool may_wait = Ctx::has_network && std::is_same_v<Way, Inbound>;
  // A group that gets each run together waits a round trip for each, which pays only for a few.
  const bool saves_waits = may_wait && is_remote(ctx, pe) && runs >= 4 &&
                           run_length * sizeof(T) <= net::LONGEST_SHARING_RUN;
  if (std::is_same_v<Group, Thread> || run_length < Group::size() || saves_waits) {
    if constexpr (may_wait) {
      const size_t first = Group::rank();
      const size_t step = Group::size();
      if (is_remote(ctx, pe) && first + step < runs &&
          net::try_to_get_strided(route_to(ctx, pe), dest + first * dest_stride,
                                  source + first * source_stride, step * dest_stride * sizeof(T),
                                  step * source_stride * sizeof(T), run_length * sizeof(T),
                                  (runs - first - 1) / step + 1))
        return;
    }
    for (size_t i = Group::rank(); i < runs; i += Group::size())
      move_run<Thread, Way>(ctx, dest + i * dest_stride, source + i * source_stride, run_length,
                            pe);
  } else {
    for (size_t i = 0; i < runs; ++i)
      move_run<Group, Way>(ctx, dest + i * dest_stride, source + i * source_stride, run_length, pe);
  }
}

}  // namespace rocshmem::detail
