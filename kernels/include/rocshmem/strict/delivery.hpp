// What each kind of call does first in strict mode. Its arguments have been checked.
//
// Where it can, a call hands its work to the host through queue.hpp's ring. The host holds that
// work, which means that it delivers it as late as the memory model allows. What cannot be held
// goes the usual way, after a Settle: the host first delivers the held work that a fence has
// ordered before it.
#pragma once

#include "../detail/route.hpp"
#include "queue.hpp"

namespace rocshmem::detail::strict {

inline constexpr int EVERY_PE = -1;

ROCSHMEM_INLINE Request request_to(const abi::ContextData& data, Verb verb, int pe) {
  return request_for(verb, data.id, pe == EVERY_PE ? abi::STRICT_ALL : world_pe(data, pe));
}

// One thread's Fence, Settle or Complete.
ROCSHMEM_INLINE void order(const abi::ContextData& data, Verb verb, int pe = EVERY_PE) {
  if constexpr (COMPILED) {
    if (is_on(data)) send(data, request_to(data, verb, pe));
  }
}

// The same for a group, between the earlier and the later operations of all its threads.
template <class Group>
ROCSHMEM_INLINE void order_for(const abi::ContextData& data, Verb verb, int pe = EVERY_PE) {
  if constexpr (COMPILED) {
    if (!is_on(data)) return;
    Group::sync();
    if (Group::rank() == 0) order(data, verb, pe);
    Group::sync();
  }
}

// The host cannot see stores through the result of `ptr`, so from the first such call on, a fence
// must deliver what it orders.
ROCSHMEM_INLINE void expect_stores(const abi::ContextData& data) {
  if constexpr (COMPILED) {
    // Acquire: the host raises the flag after it has delivered what earlier fences ordered.
    if (is_on(data) && vendor::load_acquire(&queue_of(state_of(data))->has_pointers) == 0)
      send(data, request_to(data, Verb::Point, EVERY_PE));
  }
}

// Checks the caller's side of a transfer, if that is in the heap.
template <class T>
ROCSHMEM_INLINE bool admit_local(const abi::ContextData& data, abi::Operation operation,
                                 const T* local, size_t count) {
  return !is_in_heap(data, local) || admit(data, operation, local, count, data.my_pe);
}

ROCSHMEM_INLINE bool may_hold(const abi::ContextData& data, abi::AtomicOp op) {
  return (strict_of(state_of(data))->holdable >> static_cast<uint32_t>(op) & 1) != 0;
}

// Adds an atomic, or a put's signal, to a request.
template <class W>
ROCSHMEM_INLINE Request with_update(const abi::ContextData& data, Request request, abi::AtomicOp op,
                                    const W* word, uint64_t operand) {
  request.op = static_cast<uint32_t>(op);
  request.width = sizeof(W);
  request.word = offset_of(data, word);
  request.operand = operand;
  return request;
}

// How many elements of a put can be held. The host can read the heap, but any other source must fit
// a ring slot.
template <class T>
ROCSHMEM_INLINE size_t holdable_count(const abi::ContextData& data, const T* source, size_t count) {
  return is_in_heap(data, source) ? count : smaller(count, abi::STRICT_PAYLOAD / sizeof(T));
}

// One thread hands over a put that can be held whole. `request` names its peer and its signal.
ROCSHMEM_INLINE void send_put(const abi::ContextData& data, Request request, const void* dest,
                              const void* source, size_t bytes, bool blocking) {
  Verb verb = bytes <= abi::STRICT_PAYLOAD ? Verb::PutPayload : Verb::PutCopy;
  if (!blocking && is_in_heap(data, source)) verb = Verb::PutLate;
  request.verb = static_cast<uint32_t>(verb);
  request.remote = bytes == 0 ? 0 : offset_of(data, dest);
  request.local = offset_of(data, source);
  request.bytes = bytes;
  send(data, request, verb == Verb::PutPayload ? source : nullptr);
}

// Holds the end of a put, and gives the number of first elements that the group must still send.
template <class Group, class T>
ROCSHMEM_INLINE size_t hold_put(const abi::ContextData& data, T* dest, const T* source,
                                size_t count, int pe, bool blocking) {
  const size_t left = count - holdable_count(data, source, count);
  if (left > 0) order_for<Group>(data, Verb::Settle, pe);
  if (left < count && Group::rank() == 0) {
    send_put(data, request_to(data, Verb::PutPayload, pe), dest + left, source + left,
             (count - left) * sizeof(T), blocking);
  }
  return left;
}

// As hold_put for a non-blocking get, which is held whole if its destination is in the heap.
template <class Group, class T>
ROCSHMEM_INLINE size_t hold_get(const abi::ContextData& data, T* dest, const T* source,
                                size_t count, int pe) {
  if (count == 0 || !is_in_heap(data, dest)) return count;
  if (Group::rank() == 0) {
    Request request = request_to(data, Verb::Get, pe);
    request.remote = offset_of(data, source);
    request.local = offset_of(data, dest);
    request.bytes = count * sizeof(T);
    send(data, request);
  }
  return 0;
}

// As hold_put for a strided put, in runs.
template <class Group, class T>
ROCSHMEM_INLINE size_t hold_strided(const abi::ContextData& data, T* dest, const T* source,
                                    size_t dest_stride, size_t source_stride, size_t run_length,
                                    size_t runs, int pe) {
  size_t left = runs;
  if (holdable_count(data, source, run_length) == run_length)
    left -= smaller<size_t>(runs, abi::STRICT_STRIDED_BLOCKS);
  if (left > 0) order_for<Group>(data, Verb::Settle, pe);
  ROCSHMEM_NO_UNROLL
  for (size_t i = left; Group::rank() == 0 && i < runs; ++i) {
    send_put(data, request_to(data, Verb::PutPayload, pe), dest + i * dest_stride,
             source + i * source_stride, run_length * sizeof(T), true);
  }
  return left;
}

// Holds a put together with its signal. False if the group must send both.
template <class Group, class T>
ROCSHMEM_INLINE bool hold_signalled(const abi::ContextData& data, T* dest, const T* source,
                                    size_t count, const uint64_t* signal, uint64_t value,
                                    abi::SignalOp signal_op, int pe, bool blocking) {
  const auto op = signal_op == abi::SignalOp::Set ? abi::AtomicOp::Set : abi::AtomicOp::Add;
  if (!may_hold(data, op) || holdable_count(data, source, count) < count) {
    order_for<Group>(data, Verb::Settle, pe);
    return false;
  }
  if (Group::rank() == 0) {
    send_put(data, with_update(data, request_to(data, Verb::PutPayload, pe), op, signal, value),
             dest, source, count * sizeof(T), blocking);
  }
  Group::sync();
  return true;
}

// Holds an atomic, unless its caller `waits` for it. False if the caller must apply it.
template <class W>
ROCSHMEM_INLINE bool hold_atomic(const abi::ContextData& data, abi::AtomicOp op, const W* word,
                                 W operand, int pe, bool releases, bool waits) {
  if (releases) order(data, Verb::Complete);
  const bool holds = !waits && may_hold(data, op);
  const Request request = request_to(data, holds ? Verb::Update : Verb::Settle, pe);
  send(data, with_update(data, request, op, word, operand));
  return holds;
}

}  // namespace rocshmem::detail::strict
