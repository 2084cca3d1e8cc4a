// Lets kernels use their own atomic instructions on mapped heaps, although the owner's host applies
// the network's atomics with loads and stores, which need no room on the GPU.
//
// Every word has a gate, which it shares with a few others. It is a readers-writer lock at which no
// reader waits: a kernel that finds it closed asks the owner's service thread instead.
//
//   A kernel   1. adds 1 to `inside`;  2. loads the whole gate;  3. if that is open, applies its
//              atomic;  4. once that has answered, subtracts 1.
//   The host   1. sets `is_closed`, and completes that store;  2. loads `inside` until it is 0;
//              3. applies atomics for as long as it likes;  4. completes them, and clears the flag.
//
// Step 2 of a kernel is one load of 8 bytes, which sees its own add. If it finds the gate open,
// then the add preceded the host's store, and so the host sees it. A kernel waits for nobody
// between its steps 1 and 4, so the host's wait ends whatever else the program does.
// `service/gates.rs` has the host's side.
#pragma once

#include "service.hpp"

namespace rocshmem::detail {

// The gate of the word at that offset of a mapped heap, as one word.
ROCSHMEM_INLINE uint64_t* gate_of(uint64_t heap, uint64_t offset) {
  const uint32_t number = static_cast<uint32_t>(offset / sizeof(uint64_t)) % abi::GATES;
  return reinterpret_cast<uint64_t*>(heap) - abi::GATES + number;
}

ROCSHMEM_INLINE bool is_open(uint64_t gate) { return gate >> 32 == 0; }

// Steps 1 and 2.
ROCSHMEM_INLINE uint64_t enter_gate(uint64_t* gate) {
  vendor::update<AtomicOp::Add>(reinterpret_cast<uint32_t*>(gate), 1U);
  vendor::fence_dependent();  // The load overlaps the add.
  return vendor::load(gate);
}

// Step 3.
template <AtomicOp op, class W>
ROCSHMEM_INLINE W apply_inside(uint64_t heap, uint64_t offset, W value, W compare) {
  vendor::fence_dependent();  // Acquire: pairs with the store that opened the gate.
  auto* word = reinterpret_cast<W*>(heap + offset);
  if constexpr (op == AtomicOp::CompareSwap) {
    value = vendor::compare_swap(word, compare, value);
  } else {
    // A thread may leave only once its atomic has answered, which a store never does.
    value = vendor::update<op == AtomicOp::Set ? AtomicOp::Swap : op>(word, value);
  }
  vendor::fence_dependent();  // Release: a host that sees this thread leave sees its atomic.
  return value;
}

// A 0 that depends on an atomic's answer. No compiler knows that the top bit of `inside` is 0.
ROCSHMEM_INLINE uint32_t zero_after(uint64_t answer, uint32_t inside) {
  return static_cast<uint32_t>(answer) & inside >> 31;
}

// Step 4.
ROCSHMEM_INLINE void leave_gate(uint64_t* gate, uint32_t zero) {
  vendor::update<AtomicOp::Add>(reinterpret_cast<uint32_t*>(gate), zero - 1);
}

// Applies `op` if the word's gate is open, and says whether it was. `value` is the operand, and
// then the result. The lanes that are at one gate enter and leave as one.
template <AtomicOp op, class W>
ROCSHMEM_INLINE bool pass_gate(uint64_t heap, uint64_t offset, W& value, W compare, bool releases) {
  constexpr uint32_t CLOSED = 1U << 30;
  uint64_t* gate = gate_of(heap, offset);
  bool has_passed = false;
  for (bool is_left = true; vendor::any_in_lockstep(is_left);) {
    if (!is_left) continue;
    const vendor::Lanes lanes = vendor::lanes_sharing_address(gate);
    if (lanes == 0) continue;
    is_left = false;
    const bool is_first = vendor::rank_among(lanes) == 0;
    const uint64_t seen = is_first ? enter_gate(gate) : 0;
    if (releases) vendor::fence_acq_rel();  // Release for the atomic.
    const uint32_t found =
        vendor::first_among(lanes, is_open(seen) ? static_cast<uint32_t>(seen) : CLOSED);
    has_passed = found != CLOSED;
    if (has_passed) value = apply_inside<op>(heap, offset, value, compare);
    // Makes leaving depend on every lane's answer.
    const uint32_t zero = vendor::first_among(lanes, zero_after(value, found));
    if (is_first) leave_gate(gate, zero);
  }
  return has_passed;
}

// The same steps for one thread's signal, which releases what `store_payload()` stores. The
// gate's load overlaps the payload's. At a closed gate it does neither.
template <AtomicOp op, class StorePayload>
ROCSHMEM_INLINE bool signal_through_gate(uint64_t heap, uint64_t offset, uint64_t value,
                                         StorePayload store_payload) {
  uint64_t* gate = gate_of(heap, offset);
  const uint64_t seen = enter_gate(gate);
  if (is_open(seen)) {
    store_payload();
    vendor::fence_acq_rel();  // Release for the signal.
    value = apply_inside<op>(heap, offset, value, uint64_t{0});
  }
  leave_gate(gate, zero_after(value, static_cast<uint32_t>(seen)));
  return is_open(seen);
}

// An atomic that has found its gate closed. It stays in memory.
struct GatedCall {
  ServiceCall service;
  uint64_t heap;
};

// Passes the gate if that has opened, and says whether it has.
template <AtomicOp op, class W>
ROCSHMEM_OUT_OF_LINE bool retry_gate(GatedCall& call) {
  ServiceCall& service = call.service;
  // This load keeps waiting threads from entering, so the host soon finds the gate empty.
  if (!is_open(vendor::load(gate_of(call.heap, service.offset)))) return false;
  auto value = static_cast<W>(service.value);
  const bool has_passed =
      pass_gate<op>(call.heap, service.offset, value, static_cast<W>(service.compare), false);
  service.value = value;
  return has_passed;
}

// The gate may open while the call waits for a service slot, or in one, which it then gets back.
template <AtomicOp op, class W>
ROCSHMEM_OUT_OF_LINE void finish_gated_call(GatedCall& call) {
  finish_service_call(call.service, [&] {
    return (call.heap != 0 && call.service.slot == nullptr && retry_gate<op, W>(call)) ||
           advance_service_call(call.service);
  });
}

// Applies `op` to a word of `pe`'s mapped `heap`, and gives its earlier value. In a job without
// gates, `heap` is 0.
template <AtomicOp op, class W>
ROCSHMEM_INLINE W pass_gate_or_ask(abi::State* state, uint64_t heap, uint64_t offset, W operand,
                                   W compare, int pe, bool releases) {
  if (__builtin_expect(heap != 0 && pass_gate<op>(heap, offset, operand, compare, releases), 1))
    return operand;
  GatedCall call{{state, op, sizeof(W), offset, operand, compare, pe, first_service_slot()}, heap};
  finish_gated_call<op, W>(call);
  return static_cast<W>(call.service.value);
}

template <AtomicOp op, class W>
ROCSHMEM_OUT_OF_LINE W apply_gated(abi::State* state, uint64_t heap, uint64_t offset, W operand,
                                   W compare, int pe, bool releases) {
  return pass_gate_or_ask<op>(state, heap, offset, operand, compare, pe, releases);
}

}  // namespace rocshmem::detail
