// Hands each atomic to the job's one agent, since atomics of different agents are not atomic
// against each other. That is the caller's own instruction, the service thread of the word's owner
// (service.hpp), those two by turns (gate.hpp), or the network, which also carries the atomic to an
// owner that is not mapped.
#pragma once

#include "../groups.hpp"
#include "../strict/delivery.hpp"
#include "gate.hpp"
#include "joined_adds.hpp"
#include "network.hpp"
#include "tally.hpp"

namespace rocshmem::detail {

using abi::Order;

// Applies `op` with the caller's own instruction.
template <AtomicOp op, class W>
ROCSHMEM_INLINE W execute(W* word, W operand, W compare, Order order) {
  const bool releases = order == Order::Release || order == Order::AcqRel;
  const bool acquires = order != Order::Relaxed && order != Order::Release;
  // A full fence before each sequentially consistent atomic puts them in one order.
  if (order == Order::SeqCst) vendor::fence_seq_cst();
  if constexpr (op == AtomicOp::Fetch) {
    return acquires ? vendor::load_acquire(word) : vendor::load(word);
  } else if constexpr (op == AtomicOp::Set) {
    releases ? vendor::store_release(word, operand) : vendor::store(word, operand);
    return 0;
  } else {
    // A fence before a relaxed atomic makes it a release, and one after it an acquire.
    if (releases) vendor::fence_acq_rel();
    W earlier;
    if constexpr (op == AtomicOp::CompareSwap) {
      earlier = vendor::compare_swap(word, compare, operand);
    } else {
      earlier = vendor::update<op>(word, operand);
    }
    if (acquires) vendor::fence_acq_rel();
    return earlier;
  }
}

// What an atomic is for.
enum class Purpose {
  // Its earlier value is wanted.
  Fetch,
  // Only its effect is.
  Update,
  // A signal that vouches only for what went to its own PE.
  PayloadSignal,
};

// Whether the caller's own instruction may apply `op` to a mapped word. A read changes nothing, so
// it needs no agent.
template <AtomicOp op>
ROCSHMEM_INLINE bool caller_is_agent(const abi::ContextData& data) {
  return op == AtomicOp::Fetch || static_cast<abi::Agent>(data.agent) == abi::Agent::Caller;
}

template <class Ctx>
ROCSHMEM_INLINE bool is_gated(const Ctx& ctx) {
  return Ctx::has_network && static_cast<abi::Agent>(ctx.data.agent) == abi::Agent::Gated;
}

// Applies `op` to a valid word of a mapped peer: through its gate if the context has gates, and
// otherwise through the service thread. In lean code both are one call, which saves registers.
template <AtomicOp op, class Ctx, class W>
ROCSHMEM_INLINE W share_with_host(const Ctx& ctx, W* word, W operand, W compare, int pe,
                                  bool releases) {
  const uint64_t offset = offset_of(ctx.data, word);
  if constexpr (Ctx::has_network) {
    const uint64_t heap = is_gated(ctx) ? heap_of(ctx, pe) : 0;
    auto* apply = &apply_gated<op, W>;
    if constexpr (op == AtomicOp::Add && !CALLS_DIRECTLY) {
      // A lone lane is spared one call.
      if (!vendor::is_lone_lane()) apply = &add_gated<W>;
    }
    return vendor::indirect(apply)(state_of(ctx.data), heap, offset, operand, compare,
                                   world_pe(ctx.data, pe), releases);
  } else {
    return static_cast<W>(ROCSHMEM_CALL_RARE(ask_service)(
        state_of(ctx.data), op, sizeof(W), offset, operand, compare, world_pe(ctx.data, pe)));
  }
}

// Applies `op` to `pe`'s copy of a word, and returns its earlier value. `direct` says that the word
// is valid and mapped, and that the caller is the agent. Otherwise nothing happens unless
// `is_valid()`.
template <AtomicOp op, Purpose purpose, class Ctx, class W, class IsValid>
ROCSHMEM_INLINE W dispatch(const Ctx& ctx, bool direct, IsValid is_valid, W* word, W operand,
                           W compare, int pe, Order order) {
  const bool releases = order != Order::Relaxed && order != Order::Acquire;
  const bool acquires = order != Order::Relaxed && order != Order::Release;
  if constexpr (Ctx::has_network && purpose != Purpose::PayloadSignal) {
    // A release completes the context's earlier network work. The atomic's own WQE is fenced behind
    // what went to the same peer, so that peer is spared unless the order is SeqCst.
    if (releases && uses_network(ctx) && exists(ctx.data, pe)) {
      const int spared = order == Order::SeqCst ? ANY_PE : world_pe(ctx.data, pe);
      vendor::indirect (&net::order_all)(state_of(ctx.data), ctx.data.id, Wait::Yes, spared);
    }
  }
  if constexpr (strict::COMPILED && purpose != Purpose::PayloadSignal) {
    if (strict::is_on(ctx.data) && (direct || is_valid())) {
      const bool waits = purpose == Purpose::Fetch || acquires;
      // The network's fence would not cover an atomic that the host applies.
      if (releases) order_one(ctx, pe, Wait::Yes);
      if (strict::hold_atomic(ctx.data, op, word, operand, pe, releases, waits)) return 0;
    }
  }
  W earlier = execute<op>(peer_or_sink(ctx, word, pe, direct), operand, compare, order);
  if (__builtin_expect(!direct, 0) && is_valid()) {
    const bool nic_is_agent = ctx.data.agent == static_cast<uint32_t>(abi::Agent::Network);
    if (each(caller_is_agent<op>(ctx.data), is_mapped(ctx, pe))) {
      // The word lies beyond the context's snapshot of the heap.
      earlier = execute<op>(on_peer(ctx, word, pe), operand, compare, order);
    } else if (Ctx::has_network && (is_remote(ctx, pe) || nic_is_agent)) {
      // No fence orders the network against stores, so an atomic on a mapped heap must complete
      // before the caller goes on.
      const bool waits = purpose == Purpose::Fetch || acquires || is_mapped(ctx, pe);
      const uint32_t needs = (releases ? net::FENCE : 0) | (waits ? net::RESULT : 0);
      if constexpr (Ctx::has_network && op == AtomicOp::Add) {
        earlier = static_cast<W>(vendor::indirect(&post_joined_add<W>)(
            route_to(ctx, pe), word, net::shape_of(op, sizeof(W), needs), operand));
      } else if constexpr (Ctx::has_network) {
        earlier = static_cast<W>(
            net::atomic(route_to(ctx, pe), word, op, sizeof(W), needs, operand, compare));
      }
    } else if constexpr (op != AtomicOp::Fetch) {
      // The access to the sink has had this order's leading fences, unless it was a store.
      earlier =
          share_with_host<op>(ctx, word, operand, compare, pe, releases && op == AtomicOp::Set);
      // Makes an atomic that has passed a gate an acquire.
      if (Ctx::has_network && acquires) vendor::fence_acq_rel();
    }
  }
  if (acquires) acquire_from_nic(ctx);
  return earlier;
}

// Applies `op` to a word if the caller has found it `valid`.
template <AtomicOp op, Purpose purpose = Purpose::Fetch, class Ctx, class W>
ROCSHMEM_INLINE W apply(const Ctx& ctx, bool valid, W* word, W operand, W compare, int pe,
                        Order order) {
  const bool direct = each(valid, each(caller_is_agent<op>(ctx.data), is_mapped(ctx, pe)));
  return dispatch<op, purpose>(
      ctx, direct, [&] { return valid; }, word, operand, compare, pe, order);
}

// Checks the call, applies `op`, and counts it.
template <AtomicOp op, Purpose purpose, class Ctx, class W>
ROCSHMEM_INLINE W admit_and_apply(const Ctx& ctx, Operation operation, W* word, W operand,
                                  W compare, int pe, Order order) {
  pe = for_kind<Operation::Atomic>(pe);
  const bool direct = is_direct(ctx, word, pe, caller_is_agent<op>(ctx.data));
  bool admitted = direct;
  const W earlier = dispatch<op, purpose>(
      ctx, direct, [&] { return admitted = admit(ctx.data, operation, word, 1, pe); }, word,
      operand, compare, pe, order);
  if (admitted) tally<Thread>(ctx, operation, sizeof(W), pe, word);
  return earlier;
}

}  // namespace rocshmem::detail
