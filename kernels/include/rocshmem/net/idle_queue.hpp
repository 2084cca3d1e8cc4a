// A word with its signal, on a queue of the proxy's that no other thread is posting to. Such a put
// is all latency, and most of `post`'s time goes to its calls and their stack frames.
//
// The steps are those of queue.hpp. But the thread reserves by a compare-and-swap, and only if it
// has room and all earlier WQEs are written. So it never waits, and its functions call no others.
#pragma once

#include "queue.hpp"
#include "route.hpp"

namespace rocshmem::net {

// Two slots, or none if `queue` is null.
struct Reservation {
  abi::SendQueue* queue;
  uint32_t start;
};

ROCSHMEM_OUT_OF_LINE Reservation reserve_alone(Route route) {
  const uint32_t index = queue_of(route);
  abi::SendQueue* queue = queue_at(route.state, index);
  // These loads are in flight together.
  const WqeWriter writer(network_of(route.state), queue);
  uint32_t* pending = pending_count_of(route.state, index);
  const uint32_t start = vendor::load(&queue->reserved);
  const uint32_t end = start + 2;
  const bool has_turn = vendor::load(&queue->written) == start;
  // A failed job never has room, as in `reserve`.
  const bool is_sound = vendor::load(&route.state->failed) == 0;
  // The NIC has read the WQEs whose slots these take, and the new ones' stores depend on this.
  const uint32_t completed = vendor::load_before_stores(&queue->completed);
  pending = vendor::opaque(pending);  // Otherwise its load would follow the swap.
  if (writer.is_direct() || !has_turn || !is_sound || !has_reached(completed, end - writer.depth) ||
      vendor::compare_swap(&queue->reserved, start, end) != start)
    return {nullptr, 0};
  vendor::update<AtomicOp::Add>(pending, 2U);
  return {queue, start};
}

// For a `call` of 1 to 8 bytes.
ROCSHMEM_OUT_OF_LINE void post_reserved(Reservation reservation, const SignalledPut& call) {
  const auto [queue, start] = reservation;
  const uint32_t end = start + 2;
  // Each WQE has a writer of its own, so that few values take registers at once.
  const WqeWriter second(network_of(call.route.state), queue);
  const Work signalled{code_of(Verb::WriteValue, false, static_cast<uint32_t>(call.op)),
                       0,
                       0,
                       0,
                       call.value,
                       address_of(call.signal)};
  second.write_proxied(start + 1, second.signal_of(signalled), abi::WQE_SIGNALLED);
  const auto bytes = static_cast<uint32_t>(call.bytes - 1) % 8 + 1;
  const auto* payload = static_cast<const unsigned char*>(call.local);
  const uint64_t word = uint64_t{word_at(payload, bytes, 4)} << 32 | word_at(payload, bytes, 0);
  WqeWriter(network_of(call.route.state), vendor::opaque(queue))
      .write_proxied(start, {code_of(Verb::WriteValue), bytes, address_of(call.remote), word, 0});
  vendor::finish_remote_stores();
  auto* record = reinterpret_cast<uint32_t*>(queue->doorbell_record);
  // Release for the WQEs, and acquire for the earlier batches', as in `publish`.
  vendor::fence_acq_rel();
  vendor::store(record, mlx5::doorbell_record(end));
  vendor::fence_acq_rel();  // Release: the next batch's record lands after this one.
  vendor::store(&queue->written, end);
}

}  // namespace rocshmem::net
