// Plays a GPU that sees a NIC's writes only after its host has flushed them.
#include "common.hpp"

// One thread. `word` is zero on every PE.
extern "C" __global__ void count_flushes(TEST_PARAMETERS, uint64_t* word) {
  abi::State* state = detail::state_of(ctx.data);
  auto* network = reinterpret_cast<abi::Network*>(state->network);
  const abi::Network earlier = *network;
  // A flush takes a PE's queue to itself. TCP has none, so the peer's stands in.
  const bool has_nic = ctx.data.agent == static_cast<uint32_t>(abi::Agent::Network);
  const int carrier = has_nic ? ctx.my_pe() : ring(ctx, 1);
  const int other = has_nic ? ring(ctx, 1) : ctx.my_pe();
  network->my_pe = carrier;
  network->host_flushes = 1;
  Context<> unordered = ctx;
  unordered.data.needs_flush = 1;

  const uint32_t set = network->is_direct != 0 ? network->queue_sets : 0;
  const abi::SendQueue* queue = net::queue_at(state, set * network->n_pes + carrier);
  uint32_t seen = vendor::load(&queue->completed);
  const auto completed_flushes = [&] {
    const uint32_t before = seen;
    seen = vendor::load(&queue->completed);
    return seen - before;
  };

  CHECK(wait_until(unordered, word, Cmp::Eq, 0));
  CHECK_EQUAL(completed_flushes(), 1);
  CHECK(wait_until_any(unordered, word, 1, nullptr, Cmp::Eq, 0));
  CHECK_EQUAL(completed_flushes(), 1);
  CHECK(test(unordered, word, Cmp::Eq, 0));
  CHECK_EQUAL(completed_flushes(), 1);
  CHECK(!test(unordered, word, Cmp::Ne, 0));
  CHECK_EQUAL(completed_flushes(), 0);
  quiet(unordered);
  CHECK_EQUAL(completed_flushes(), 1);
  atomic_fetch(unordered, word, other, Order::Acquire);
  CHECK_EQUAL(completed_flushes(), 1);
  atomic_fetch(unordered, word, other, Order::Relaxed);
  CHECK_EQUAL(completed_flushes(), 0);

  network->my_pe = earlier.my_pe;
  network->host_flushes = earlier.host_flushes;
}
