// Signals: 64-bit words whose update releases, and so vouches for a payload.
//
// The group stores the payload and synchronizes. Its first thread then updates the signal with
// release, which the receiver's wait acquires. Over the network, the signal's WQE takes effect
// after the payload's, on the same queue.
#pragma once

#include "atomics.hpp"
#include "rma.hpp"
#include "waits.hpp"

namespace rocshmem {
namespace detail {

// Release: a waiter that sees the update sees everything ordered before it. Unless the call is
// known to be `valid`, `admit_late()` decides, off the fast path.
template <Purpose purpose, class Ctx, class AdmitLate>
ROCSHMEM_INLINE void update_signal(const Ctx& ctx, bool valid, AdmitLate admit_late,
                                   uint64_t* signal, uint64_t value, SignalOp op, int pe) {
  const bool direct =
      each(valid, each(caller_is_agent<AtomicOp::Add>(ctx.data), is_mapped(ctx, pe)));
  const auto is_admitted = [&] { return valid = valid || admit_late(); };
  if (op == SignalOp::Set) {
    dispatch<AtomicOp::Set, purpose>(ctx, direct, is_admitted, signal, value, uint64_t{0}, pe,
                                     Order::Release);
  } else {
    dispatch<AtomicOp::Add, purpose>(ctx, direct, is_admitted, signal, value, uint64_t{0}, pe,
                                     Order::Release);
  }
  if (valid) tally<Thread>(ctx, Operation::Signal, sizeof value, pe, signal);
}

template <class Ctx>
ROCSHMEM_INLINE void admit_and_signal(const Ctx& ctx, uint64_t* signal, uint64_t value, SignalOp op,
                                      int pe) {
  forget(signal, pe);
  const auto admit_late = [&] { return admit(ctx.data, Operation::Signal, signal, 1, pe); };
  update_signal<Purpose::Update>(ctx, is_valid(ctx.data, signal, 1, pe), admit_late, signal, value,
                                 op, pe);
}

// A payload that may be one word. Untyped, that is eight aligned bytes.
template <class T>
struct LoneWord {
  using Bits = std::conditional_t<sizeof(T) == 1, uint64_t, Word<T>>;
  using Aliasing __attribute__((may_alias)) = Bits;

  bool is_lone;
  Bits bits;

  ROCSHMEM_INLINE LoneWord(const T* source, size_t count)
      : is_lone(each(count == (sizeof(T) == 1 ? sizeof(Bits) : 1),
                     sizeof(T) > 1 || address_of(source) % sizeof(Bits) == 0)),
        bits(is_lone ? *reinterpret_cast<const Aliasing*>(source) : 0) {}
};

// One thread's valid call with a lone word for a mapped peer, which is all latency. It does nothing
// for any other, or if the signal takes another agent. It suits no image with strict mode,
// statistics or traces.
template <class Ctx, class T>
ROCSHMEM_INLINE bool try_to_put_lone_word(const Ctx& ctx, T* dest, const LoneWord<T>& word,
                                          uint64_t* signal, uint64_t value, SignalOp op, int pe) {
  pe = for_kind<Operation::Signal>(pe);
  auto* to = reinterpret_cast<typename LoneWord<T>::Bits*>(dest);
  const uint64_t heap = heap_of(ctx, pe);
  const bool is_near = each(word.is_lone, is_valid(ctx.data, to, 1, pe),
                            is_valid(ctx.data, signal, 1, pe), !Ctx::has_network || heap != 0);
  const auto put = [&] {
    vendor::store(reinterpret_cast<decltype(to)>(heap + offset_of(ctx.data, to)), word.bits);
  };
  const uint64_t offset = offset_of(ctx.data, signal);
  if (__builtin_expect(each(is_near, caller_is_agent<AtomicOp::Add>(ctx.data)), 1)) {
    put();
    auto* theirs = reinterpret_cast<uint64_t*>(heap + offset);
    op == SignalOp::Set ? execute<AtomicOp::Set>(theirs, value, uint64_t{0}, Order::Release)
                        : execute<AtomicOp::Add>(theirs, value, uint64_t{0}, Order::Release);
    return true;
  }
  // Several lanes do better to pass a gate together.
  if (!each(is_near, is_gated(ctx)) || !vendor::is_lone_lane()) return false;
  return op == SignalOp::Set ? signal_through_gate<AtomicOp::Set>(heap, offset, value, put)
                             : signal_through_gate<AtomicOp::Add>(heap, offset, value, put);
}

template <class Group, bool blocking, class Ctx, class T>
ROCSHMEM_INLINE void copy_and_signal(const Ctx& ctx, T* dest, const T* source, size_t count,
                                     uint64_t* signal, uint64_t value, SignalOp op, int pe) {
  Group::sync();
  forget(dest, source, pe, signal);
  if (!admit(ctx.data, Operation::Put, dest, count, pe) ||
      !admit(ctx.data, Operation::Signal, signal, 1, pe))
    return;
  tally<Group>(ctx, Operation::Put, count * sizeof(T), pe, dest);
  if constexpr (strict::COMPILED) {
    if (strict::is_on(ctx.data)) {
      if (!strict::admit_local(ctx.data, Operation::Put, source, count)) return;
      if (strict::hold_signalled<Group>(ctx.data, dest, source, count, signal, value, op, pe,
                                        blocking))
        return tally<Group>(ctx, Operation::Signal, sizeof value, pe, signal);
    }
  }
  if (!is_remote(ctx, pe)) {
    copy_mapped<Group, Outbound, SIGNALLED_COPY_DEPTH<Group>, Ctx>(on_peer(ctx, dest, pe), source,
                                                                   count);
    Group::sync();  // Orders every thread's stores before the first thread's release.
    forget(pe, signal);
    if (Group::rank() == 0)
      update_signal<Purpose::PayloadSignal>(ctx, true, [] { return true; }, signal, value, op, pe);
  } else if constexpr (Ctx::has_network) {
    net::put_signal<Group>({route_to(ctx, pe), dest, source, count * sizeof(T), signal, value,
                            op == SignalOp::Set ? AtomicOp::Set : AtomicOp::Add,
                            blocking ? Wait::Yes : Wait::No});
    tally<Group>(ctx, Operation::Signal, sizeof value, pe, signal);
  }
  Group::sync();
}

template <class Group, bool blocking, class Ctx, class T>
ROCSHMEM_INLINE void put_and_signal(const Ctx& ctx, T* dest, const T* source, size_t count,
                                    uint64_t* signal, uint64_t value, SignalOp op, int pe) {
  if constexpr (std::is_same_v<Group, Thread> && is_word<T> && !strict::COMPILED) {
    if (try_to_put_lone_word(ctx, dest, LoneWord<T>(source, count), signal, value, op, pe)) return;
  }
  copy_and_signal<Group, blocking>(ctx, dest, source, count, signal, value, op, pe);
}

}  // namespace detail

// Puts, then updates `pe`'s signal. The signal is never visible before the payload.
template <class Group = Thread, class Ctx, class T>
ROCSHMEM_INLINE void put_signal(const Ctx& ctx, T* dest, const detail::Like<T>* source,
                                size_t count, uint64_t* signal, uint64_t value, SignalOp op,
                                int pe) {
  using Element = detail::Element<T>;
  detail::put_and_signal<Group, true>(ctx, static_cast<Element*>(dest),
                                      static_cast<const Element*>(source), count, signal, value, op,
                                      pe);
}

template <class Group = Thread, class Ctx, class T>
ROCSHMEM_INLINE void put_signal_nbi(const Ctx& ctx, T* dest, const detail::Like<T>* source,
                                    size_t count, uint64_t* signal, uint64_t value, SignalOp op,
                                    int pe) {
  using Element = detail::Element<T>;
  detail::put_and_signal<Group, false>(ctx, static_cast<Element*>(dest),
                                       static_cast<const Element*>(source), count, signal, value,
                                       op, pe);
}

template <class Ctx>
ROCSHMEM_INLINE void signal_set(const Ctx& ctx, uint64_t* signal, uint64_t value, int pe) {
  detail::admit_and_signal(ctx, signal, value, SignalOp::Set, pe);
}

template <class Ctx>
ROCSHMEM_INLINE void signal_add(const Ctx& ctx, uint64_t* signal, uint64_t value, int pe) {
  detail::admit_and_signal(ctx, signal, value, SignalOp::Add, pe);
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
