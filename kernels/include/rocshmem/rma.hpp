// Put and get. Counts are in elements, and in bytes for void pointers. The remote side must be
// symmetric; the local side may be any memory that the caller can reach.
#pragma once

#include "context.hpp"
#include "detail/peer.hpp"
#include "detail/tally.hpp"
#include "groups.hpp"

namespace rocshmem {
namespace detail {

template <class Group, class Way, class Ctx, class T>
ROCSHMEM_INLINE void copy_strided(const Ctx& ctx, T* dest, const T* source, ptrdiff_t dest_stride,
                                  ptrdiff_t source_stride, size_t block, size_t blocks, int pe) {
  constexpr bool is_put = std::is_same_v<Way, Outbound>;
  constexpr Operation operation = is_put ? Operation::Put : Operation::Get;
  const T* remote = is_put ? dest : source;
  const bool empty = block == 0 || blocks == 0;
  if (!empty && !admit_strides(ctx.data, operation, remote, dest_stride, source_stride, block, pe))
    return;
  const size_t extent =
      empty ? 0 : strided_extent(is_put ? dest_stride : source_stride, block, blocks);
  if (!admit(ctx.data, operation, remote, extent, pe) || empty) return;
  tally<Group>(ctx, operation, block * blocks * sizeof(T), pe);
  move_strided<Group, Way>(ctx, dest, source, dest_stride, source_stride, block, blocks, pe);
}

}  // namespace detail

// On return the source may be overwritten. The data need not have arrived before a quiet.
template <class Group = Thread, class Ctx, class T>
ROCSHMEM_INLINE void put(const Ctx& ctx, T* dest, const detail::Like<T>* source, size_t count,
                         int pe) {
  Group::sync();
  auto* to = static_cast<detail::Element<T>*>(dest);
  if (!detail::admit(ctx.data, abi::Operation::Put, to, count, pe)) return;
  detail::tally<Group>(ctx, abi::Operation::Put, count * sizeof *to, pe);
  detail::put_part<Group>(ctx, to, static_cast<const detail::Element<T>*>(source), count, pe);
  Group::sync();
}

// On return `dest` holds the data.
template <class Group = Thread, class Ctx, class T>
ROCSHMEM_INLINE void get(const Ctx& ctx, T* dest, const detail::Like<T>* source, size_t count,
                         int pe) {
  Group::sync();
  const auto* from = static_cast<const detail::Element<T>*>(source);
  if (!detail::admit(ctx.data, abi::Operation::Get, from, count, pe)) return;
  detail::tally<Group>(ctx, abi::Operation::Get, count * sizeof *from, pe);
  detail::get_part<Group>(ctx, static_cast<detail::Element<T>*>(dest), from, count, pe);
  Group::sync();
}

// The local buffer of a non-blocking call is busy until the next quiet. A mapped peer is served by
// the caller's own loads and stores, so there is nothing to leave for later.
template <class Group = Thread, class Ctx, class T>
ROCSHMEM_INLINE void put_nbi(const Ctx& ctx, T* dest, const detail::Like<T>* source, size_t count,
                             int pe) {
  put<Group>(ctx, dest, source, count, pe);
}

template <class Group = Thread, class Ctx, class T>
ROCSHMEM_INLINE void get_nbi(const Ctx& ctx, T* dest, const detail::Like<T>* source, size_t count,
                             int pe) {
  get<Group>(ctx, dest, source, count, pe);
}

// Puts one value.
template <class Ctx, class T>
ROCSHMEM_INLINE void p(const Ctx& ctx, T* dest, detail::Like<T> value, int pe) {
  if constexpr (detail::is_word<T>) {
    T* target = detail::aim(ctx, dest, pe, detail::is_valid(ctx.data, dest, 1, pe));
    vendor::store(detail::as_word(target), detail::bit_cast<detail::Word<T>>(value));
    if (!detail::admit(ctx.data, abi::Operation::Put, dest, 1, pe)) return;
    detail::tally<Thread>(ctx, abi::Operation::Put, sizeof(T), pe);
  } else {
    put(ctx, dest, &value, 1, pe);
  }
}

// Gets one value.
template <class Ctx, class T>
ROCSHMEM_INLINE T g(const Ctx& ctx, const T* source, int pe) {
  if constexpr (detail::is_word<T>) {
    const T* target = detail::aim(ctx, source, pe, detail::is_valid(ctx.data, source, 1, pe));
    const T value = detail::bit_cast<T>(vendor::load(detail::as_word(target)));
    if (detail::admit(ctx.data, abi::Operation::Get, source, 1, pe)) {
      detail::tally<Thread>(ctx, abi::Operation::Get, sizeof(T), pe);
    }
    return value;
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
  const bool symmetric = detail::address_of(address) - ctx.data.heap < ctx.data.heap_size;
  return symmetric && pe >= 0 && pe < ctx.n_pes() ? detail::on_peer(ctx, address, pe) : nullptr;
}

}  // namespace rocshmem
