// The lanes of a wave that add the same integer to the same word, as to a counter, over the network
// or through a gate. The first adds their sum with one atomic, and each gets the value that it
// would have found if they had added in the order of their ranks.
#pragma once

#include "gate.hpp"
#include "network.hpp"

namespace rocshmem::detail {

// It stays in memory, and so takes no registers across the network's calls.
struct JoinedAdd {
  // 0 if the thread adds by itself.
  vendor::Lanes lanes;
  uint64_t operand;
};

// `add(operand)` makes one atomic, and gives the earlier value. `lanes` are here together, and join
// if they are also alike in the `manner` of their call.
template <class W, class Add>
ROCSHMEM_INLINE uint64_t add_jointly(vendor::Lanes lanes, uint64_t word, W operand, uint64_t manner,
                                     Add add) {
  const bool joins = vendor::count_of(lanes) > 1 && vendor::are_alike_among(lanes, word) &&
                     vendor::are_alike_among(lanes, operand) &&
                     vendor::are_alike_among(lanes, manner);
  const volatile JoinedAdd own{joins ? lanes : 0, operand};
  if (joins) {
    vendor::sync_among(lanes);  // The first lane's atomic follows what all have done.
    operand *= vendor::count_of(lanes);
  }
  uint64_t earlier = 0;
  if (!joins || vendor::rank_among(lanes) == 0) earlier = add(operand);
  if (own.lanes == 0) return earlier;
  // These synchronize too, so each lane's later fence or quiet finds that atomic.
  const uint64_t low = vendor::first_among(own.lanes, static_cast<uint32_t>(earlier));
  const uint64_t high = vendor::first_among(own.lanes, static_cast<uint32_t>(earlier >> 32));
  return (high << 32 | low) + vendor::rank_among(own.lanes) * own.operand;
}

// As net::post_atomic, for an add.
template <class W>
ROCSHMEM_OUT_OF_LINE uint64_t post_joined_add(net::Route route, const void* remote, uint32_t shape,
                                              W operand) {
  return add_jointly(vendor::lanes_sharing(route.pe), address_of(remote), operand,
                     uint64_t{route.context} << 32 | shape,
                     [&](W sum) { return net::post_atomic(route, remote, shape, sum, 0); });
}

// apply_gated under another type. ptxas takes an indirect call to reach every function of its type,
// so it would take add_gated to call itself, and could not size the stack.
template <class W>
ROCSHMEM_OUT_OF_LINE W add_gated_once(abi::State* state, uint64_t heap, uint64_t offset, W operand,
                                      int pe, bool releases) {
  return pass_gate_or_ask<AtomicOp::Add>(state, heap, offset, operand, W{0}, pe, releases);
}

// As apply_gated, for an add.
template <class W>
ROCSHMEM_OUT_OF_LINE W add_gated(abi::State* state, uint64_t heap, uint64_t offset, W operand,
                                 W /*compare*/, int pe, bool releases) {
  const auto add = [&](W sum) {
    return vendor::indirect(&add_gated_once<W>)(state, heap, offset, sum, pe, releases);
  };
  return static_cast<W>(add_jointly(vendor::lanes_sharing(pe), offset, operand,
                                    address_of(state) | (releases ? 1 : 0), add));
}

}  // namespace rocshmem::detail
