// Hands each atomic to the job's one agent: the caller's own instruction, or the service thread of
// the word's owner.
#pragma once

#include "../groups.hpp"
#include "route.hpp"
#include "tally.hpp"

namespace rocshmem::detail {

using abi::AtomicOp;
using abi::Order;

// Blocks until the owner has answered, so quiet has nothing to wait for.
ROCSHMEM_INLINE uint64_t ask_service(abi::State* state, AtomicOp op, uint32_t width,
                                     uint64_t offset, uint64_t operand, uint64_t compare, int pe) {
  uint32_t index = vendor::jitter() + Block::rank();
  abi::ServiceSlot* slot = nullptr;
  bool done = false;
  Patience patience;
  // One loop for both steps: a lane that waits for a slot must not hold up a lane that has one.
  for (uint32_t polls = 1; vendor::any_in_lockstep(!done); ++polls) {
    if (done) continue;
    if (slot == nullptr) {
      index = (index + 1) % abi::SERVICE_SLOTS;
      if (vendor::update<AtomicOp::Swap>(&state->service_busy[index], 1U) == 0) {
        vendor::fence_acq_rel();  // Acquire: pairs with the last user's release of the slot.
        const auto* rows = reinterpret_cast<uint64_t*>(vendor::load(&state->service_rows));
        slot = reinterpret_cast<abi::ServiceSlot*>(vendor::load(rows + pe)) + index;
        vendor::store(&slot->op, static_cast<uint32_t>(op));
        vendor::store(&slot->width, uint64_t{width});
        vendor::store(&slot->offset, offset);
        vendor::store(&slot->operand, operand);
        vendor::store(&slot->compare, compare);
        // Release: the owner sees the request, and the caller's earlier puts.
        vendor::store_release(&slot->pending, 1U);
      }
    } else if (vendor::load_acquire(&slot->pending) == 0) {
      // That acquire pairs with the owner's release after it wrote the result.
      operand = vendor::load(&slot->result);
      // Release: the slot's next user starts after that read.
      vendor::store_release(&state->service_busy[index], 0U);
      done = true;
    }
    if (done) continue;
    vendor::relax(polls);
    done = polls % POLLS_PER_CHECK == 0 &&
           !patience.check(state, {Operation::Atomic, pe, nullptr, 0, 0});
  }
  return operand;
}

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

// Applies `op` to `pe`'s copy of a word if that is `valid`, and returns its earlier value.
template <AtomicOp op, class Ctx, class W>
ROCSHMEM_INLINE W apply(const Ctx& ctx, bool valid, W* word, W operand, W compare, int pe,
                        Order order) {
  // A read changes nothing, so any agent may do it.
  const bool direct = each(
      valid,
      either(op == AtomicOp::Fetch, ctx.data.agent == static_cast<uint32_t>(abi::Agent::Caller)));
  const W earlier = execute<op>(aim(ctx, word, pe, direct), operand, compare, order);
  if (op == AtomicOp::Fetch || __builtin_expect(either(direct, !valid), 1)) return earlier;
  const uint64_t offset = address_of(word) - ctx.data.heap;
  return static_cast<W>(ask_service(state_of(ctx.data), op, sizeof(W), offset, operand, compare,
                                    world_pe(ctx.data, pe)));
}

// The same with the check.
template <AtomicOp op, class Ctx, class W>
ROCSHMEM_INLINE W admit_and_apply(const Ctx& ctx, Operation operation, W* word, W operand,
                                  W compare, int pe, Order order) {
  const W earlier =
      apply<op>(ctx, is_valid(ctx.data, word, 1, pe), word, operand, compare, pe, order);
  if (admit(ctx.data, operation, word, 1, pe)) tally<Thread>(ctx, operation, sizeof(W), pe);
  return earlier;
}

}  // namespace rocshmem::detail
