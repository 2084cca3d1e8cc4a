// Put and get. Counts are in elements, and in bytes for void pointers. The remote side must be
// symmetric; the local side may be any memory that the caller can reach.
#pragma once

#include "context.hpp"
#include "detail/peer.hpp"
#include "detail/tally.hpp"
#include "groups.hpp"
#include "strict/delivery.hpp"

namespace rocshmem {
namespace detail {

template <class Group, class Way, class Ctx, class T>
ROCSHMEM_INLINE void copy_strided(const Ctx& ctx, T* dest, const T* source, ptrdiff_t dest_stride,
                                  ptrdiff_t source_stride, size_t run_length, size_t runs, int pe) {
  constexpr bool is_put = std::is_same_v<Way, Outbound>;
  constexpr Operation operation = is_put ? Operation::Put : Operation::Get;
  if constexpr (!is_put) vendor::poll();
  const T* remote = is_put ? dest : source;
  const bool empty = run_length == 0 || runs == 0;
  if (!empty &&
      !admit_strides(ctx.data, operation, remote, dest_stride, source_stride, run_length, pe))
    return;
  const size_t extent =
      empty ? 0 : strided_extent(is_put ? dest_stride : source_stride, run_length, runs);
  if (!admit(ctx.data, operation, remote, extent, pe) || empty) return;
  tally<Group>(ctx, operation, run_length * runs * sizeof(T), pe, remote);
  if constexpr (strict::COMPILED) {
    if (strict::is_on(ctx.data)) {
      const size_t local_extent =
          strided_extent(is_put ? source_stride : dest_stride, run_length, runs);
      if (!strict::admit_local(ctx.data, operation, is_put ? source : dest, local_extent)) return;
      if constexpr (is_put) {
        runs = strict::hold_strided<Group>(ctx.data, dest, source, dest_stride, source_stride,
                                           run_length, runs, pe);
      }
    }
  }
  move_strided<Group, Way>(ctx, dest, source, dest_stride, source_stride, run_length, runs, pe);
  finish_transfers<Group, Way>(ctx, run_length * sizeof(T), pe);
}

// How a transfer reaches a mapped peer, unless its caller knows a better way.
struct ByThreads {
  template <class Group, class Way, class Ctx, class T>
  ROCSHMEM_INLINE void copy(T* dest, const T* source, size_t count) const {
    copy_mapped<Group, Way, COPY_DEPTH, Ctx>(dest, source, count);
  }
};

// A put or a get. The group's barriers order it after its threads' earlier accesses to the local
// buffer, and before their later ones.
template <class Group, class Way, bool blocking, class Ctx, class T, class Copier = ByThreads>
ROCSHMEM_INLINE void transfer(const Ctx& ctx, T* dest, const T* source, size_t count, int pe,
                              Copier copier = {}) {
  constexpr bool is_put = std::is_same_v<Way, Outbound>;
  constexpr Operation operation = is_put ? Operation::Put : Operation::Get;
  if constexpr (!is_put) vendor::poll();
  Group::sync();
  forget(dest, source, pe);
  if (!admit<T>(ctx.data, operation, is_put ? dest : source, count, pe)) return;
  tally<Group>(ctx, operation, count * sizeof(T), pe, dest);
  if constexpr (strict::COMPILED) {
    if (strict::is_on(ctx.data)) {
      if (!strict::admit_local(ctx.data, operation, is_put ? source : dest, count)) return;
      if constexpr (is_put) {
        count = strict::hold_put<Group>(ctx.data, dest, source, count, pe, blocking);
      } else if constexpr (!blocking) {
        count = strict::hold_get<Group>(ctx.data, dest, source, count, pe);
      }
    }
  }
  if (!is_remote(ctx, pe)) {
    copier.template copy<Group, Way, Ctx>(is_put ? on_peer(ctx, dest, pe) : dest,
                                          is_put ? source : on_peer(ctx, source, pe), count);
  } else if constexpr (Ctx::has_network) {
    constexpr Wait WAIT = blocking ? Wait::Yes : Wait::No;
    if constexpr (is_put) {
      net::put<Group>(route_to(ctx, pe), dest, source, count * sizeof(T), WAIT);
    } else {
      net::get<Group>(route_to(ctx, pe), dest, source, count * sizeof(T), WAIT);
    }
  }
  Group::sync();
}

}  // namespace detail

// On return the source may be overwritten. The data need not have arrived before a quiet.
template <class Group = Thread, class Ctx, class T>
ROCSHMEM_INLINE void put(const Ctx& ctx, T* dest, const detail::Like<T>* source, size_t count,
                         int pe) {
  using Element = detail::Element<T>;
  detail::transfer<Group, detail::Outbound, true>(ctx, static_cast<Element*>(dest),
                                                  static_cast<const Element*>(source), count, pe);
}

// On return `dest` holds the data.
template <class Group = Thread, class Ctx, class T>
ROCSHMEM_INLINE void get(const Ctx& ctx, T* dest, const detail::Like<T>* source, size_t count,
                         int pe) {
  using Element = detail::Element<T>;
  detail::transfer<Group, detail::Inbound, true>(ctx, static_cast<Element*>(dest),
                                                 static_cast<const Element*>(source), count, pe);
}

// The local buffer of a non-blocking call is busy until the next quiet.
template <class Group = Thread, class Ctx, class T>
ROCSHMEM_INLINE void put_nbi(const Ctx& ctx, T* dest, const detail::Like<T>* source, size_t count,
                             int pe) {
  using Element = detail::Element<T>;
  detail::transfer<Group, detail::Outbound, false>(ctx, static_cast<Element*>(dest),
                                                   static_cast<const Element*>(source), count, pe);
}

template <class Group = Thread, class Ctx, class T>
ROCSHMEM_INLINE void get_nbi(const Ctx& ctx, T* dest, const detail::Like<T>* source, size_t count,
                             int pe) {
  using Element = detail::Element<T>;
  detail::transfer<Group, detail::Inbound, false>(ctx, static_cast<Element*>(dest),
                                                  static_cast<const Element*>(source), count, pe);
}

// Puts one value.
template <class Ctx, class T>
ROCSHMEM_INLINE void p(const Ctx& ctx, T* dest, detail::Like<T> value, int pe) {
  if constexpr (detail::is_word<T>) {
    const auto bits = detail::bit_cast<detail::Word<T>>(value);
    if constexpr (detail::strict::COMPILED) {
      if (detail::strict::is_on(ctx.data)) {
        if (!detail::admit(ctx.data, abi::Operation::Put, dest, 1, pe)) return;
        detail::strict::hold_put<Thread>(ctx.data, detail::as_word(dest), &bits, 1, pe, true);
        return detail::tally<Thread>(ctx, abi::Operation::Put, sizeof(T), pe, dest);
      }
    }
    if (__builtin_expect(detail::is_direct(ctx, dest, pe), 1)) {
      vendor::store(detail::as_word(detail::on_peer(ctx, dest, pe)), bits);
    } else {
      // The peer is not mapped, the heap has grown, or the call is wrong.
      if (!detail::admit(ctx.data, abi::Operation::Put, dest, 1, pe)) return;
      detail::put_word</*in_rows=*/true>(ctx, detail::as_word(dest), bits, pe);
    }
    detail::tally<Thread>(ctx, abi::Operation::Put, sizeof(T), pe, dest);
  } else {
    put(ctx, dest, &value, 1, pe);
  }
}

// Gets one value.
template <class Ctx, class T>
ROCSHMEM_INLINE T g(const Ctx& ctx, const T* source, int pe) {
  if constexpr (detail::is_word<T>) {
    vendor::poll();
    pe = detail::for_kind<abi::Operation::Get>(pe);
    const bool direct = detail::is_direct(ctx, source, pe);
    auto bits = vendor::load(detail::as_word(detail::peer_or_sink(ctx, source, pe, direct)));
    if (__builtin_expect(!direct, 0)) {
      if (!detail::admit(ctx.data, abi::Operation::Get, source, 1, pe))
        return detail::bit_cast<T>(bits);
      bits = detail::get_word(ctx, detail::as_word(source), pe);
    }
    detail::tally<Thread>(ctx, abi::Operation::Get, sizeof(T), pe);
    return detail::bit_cast<T>(bits);
  } else {
    T value{};
    get(ctx, &value, source, 1, pe);
    return value;
  }
}

// Puts `blocks` runs of `block` elements. Strides are in elements, and at least `block`.
template <class Group = Thread, class Ctx, class T>
ROCSHMEM_INLINE void ibput(const Ctx& ctx, T* dest, const detail::Like<T>* source,
                           ptrdiff_t dest_stride, ptrdiff_t source_stride, size_t block,
                           size_t blocks, int pe) {
  Group::sync();
  detail::copy_strided<Group, detail::Outbound>(ctx, dest, source, dest_stride, source_stride,
                                                block, blocks, pe);
  Group::sync();
}

template <class Group = Thread, class Ctx, class T>
ROCSHMEM_INLINE void ibget(const Ctx& ctx, T* dest, const detail::Like<T>* source,
                           ptrdiff_t dest_stride, ptrdiff_t source_stride, size_t block,
                           size_t blocks, int pe) {
  Group::sync();
  detail::copy_strided<Group, detail::Inbound>(ctx, dest, source, dest_stride, source_stride, block,
                                               blocks, pe);
  Group::sync();
}

// Puts `count` single elements.
template <class Group = Thread, class Ctx, class T>
ROCSHMEM_INLINE void iput(const Ctx& ctx, T* dest, const detail::Like<T>* source,
                          ptrdiff_t dest_stride, ptrdiff_t source_stride, size_t count, int pe) {
  ibput<Group>(ctx, dest, source, dest_stride, source_stride, 1, count, pe);
}

template <class Group = Thread, class Ctx, class T>
ROCSHMEM_INLINE void iget(const Ctx& ctx, T* dest, const detail::Like<T>* source,
                          ptrdiff_t dest_stride, ptrdiff_t source_stride, size_t count, int pe) {
  ibget<Group>(ctx, dest, source, dest_stride, source_stride, 1, count, pe);
}

// The address at which plain loads and stores reach `pe`'s copy, or null if there is none.
template <class Ctx, class T>
ROCSHMEM_INLINE T* ptr(const Ctx& ctx, T* address, int pe) {
  static_assert(Ctx::has_ipc, "ptr needs the IpcOn policy");
  detail::strict::expect_stores(ctx.data);
  const bool symmetric = detail::is_in_heap(ctx.data, address);
  return symmetric && detail::exists(ctx.data, pe) && detail::is_mapped(ctx, pe)
             ? detail::on_peer(ctx, address, pe)
             : nullptr;
}

}  // namespace rocshmem
