// Signals: 64-bit words whose update releases, and so vouches for a payload.
#pragma once

#include "atomics.hpp"
#include "rma.hpp"
#include "waits.hpp"

namespace rocshmem {
namespace detail {

// Fewer loads in flight than a put has keep a kernel within 32 registers, and so at full occupancy.
template <class Group>
inline constexpr int SIGNALLED_COPY_DEPTH = std::is_same_v<Group, Thread> ? 2 : 3;

// Release: a waiter that sees the update sees everything ordered before it.
template <class Ctx>
ROCSHMEM_INLINE void raise(const Ctx& ctx, bool valid, uint64_t* signal, uint64_t value,
                           SignalOp op, int pe) {
  if (op == SignalOp::Set) {
    apply<AtomicOp::Set>(ctx, valid, signal, value, uint64_t{0}, pe, Order::Release);
  } else {
    apply<AtomicOp::Add>(ctx, valid, signal, value, uint64_t{0}, pe, Order::Release);
  }
  if (valid) tally<Thread>(ctx, Operation::Signal, sizeof value, pe);
}

template <class Ctx>
ROCSHMEM_INLINE void admit_and_raise(const Ctx& ctx, uint64_t* signal, uint64_t value, SignalOp op,
                                     int pe) {
  raise(ctx, is_valid(ctx.data, signal, 1, pe), signal, value, op, pe);
  admit(ctx.data, Operation::Signal, signal, 1, pe);
}

}  // namespace detail

// Puts, then updates `pe`'s signal. The signal is never visible before the payload.
template <class Group = Thread, class Ctx, class T>
ROCSHMEM_INLINE void put_signal(const Ctx& ctx, T* dest, const detail::Like<T>* source,
                                size_t count, uint64_t* signal, uint64_t value, SignalOp op,
                                int pe) {
  using Element = detail::Element<T>;
  auto* to = static_cast<Element*>(dest);
  const auto* from = static_cast<const Element*>(source);
  const auto admit = [&] {
    return detail::admit(ctx.data, abi::Operation::Put, to, count, pe) &&
           detail::admit(ctx.data, abi::Operation::Signal, signal, 1, pe);
  };
  if constexpr (std::is_same_v<Group, Thread> && detail::is_word<Element>) {
    if (count == 1) {
      // A lone word is all latency, so no branch stands between its load and the signal.
      const bool valid = detail::each(detail::is_valid(ctx.data, to, 1, pe),
                                      detail::is_valid(ctx.data, signal, 1, pe));
      detail::Outbound::move(detail::as_word(detail::aim(ctx, to, pe, valid)),
                             detail::as_word(from));
      detail::raise(ctx, valid, signal, value, op, pe);
      if (valid || admit()) detail::tally<Thread>(ctx, abi::Operation::Put, sizeof(Element), pe);
      return;
    }
  }
  Group::sync();
  if (!admit()) return;
  detail::tally<Group>(ctx, abi::Operation::Put, count * sizeof(Element), pe);
  detail::put_part<Group, detail::SIGNALLED_COPY_DEPTH<Group>>(ctx, to, from, count, pe);
  Group::sync();  // Orders every thread's stores before the first thread's release.
  if (Group::rank() == 0) detail::raise(ctx, true, signal, value, op, pe);
  Group::sync();
}

template <class Group = Thread, class Ctx, class T>
ROCSHMEM_INLINE void put_signal_nbi(const Ctx& ctx, T* dest, const detail::Like<T>* source,
                                    size_t count, uint64_t* signal, uint64_t value, SignalOp op,
                                    int pe) {
  put_signal<Group>(ctx, dest, source, count, signal, value, op, pe);
}

template <class Ctx>
ROCSHMEM_INLINE void signal_set(const Ctx& ctx, uint64_t* signal, uint64_t value, int pe) {
  detail::admit_and_raise(ctx, signal, value, SignalOp::Set, pe);
}

template <class Ctx>
ROCSHMEM_INLINE void signal_add(const Ctx& ctx, uint64_t* signal, uint64_t value, int pe) {
  detail::admit_and_raise(ctx, signal, value, SignalOp::Add, pe);
}

// Reads the caller's own signal, with acquire. To wait for one, use signal_wait_until: a loop
// around this call does not end when the job fails.
template <class Ctx>
ROCSHMEM_INLINE uint64_t signal_fetch(const Ctx& ctx, const uint64_t* signal) {
  return atomic_fetch(ctx, signal, ctx.my_pe(), Order::Acquire);
}

// Waits as wait_until does, and gives the value that met the condition.
template <class Group = Thread, class Ctx>
ROCSHMEM_INLINE Waited<uint64_t> signal_wait_until(const Ctx& ctx, const uint64_t* signal, Cmp cmp,
                                                   uint64_t value) {
  const Waited<uint64_t> waited = detail::await_in_group<Group>(ctx, signal, cmp, value);
  return {Group::first(waited.value), waited.ok};
}

}  // namespace rocshmem
