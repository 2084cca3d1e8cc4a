// A send queue that any number of threads share, and its completion queue. The other end is an mlx5
// NIC or the proxy thread. A queue is named by its index, and a WQE by its ticket: the count of
// WQEs up to and with it.
//
// Three counters of WQEs, which wrap, hold  completed <= written <= reserved.  To post, a thread
//   1. adds to `reserved`, which gives it a batch of tickets;
//   2. waits until `completed` is within the queue's depth of them, so that their slots are free;
//   3. writes its WQEs, while other threads write theirs;
//   4. waits until `written` has reached its batch, so that all earlier WQEs are whole;
//   5. rings the doorbell for all WQEs up to its last, unless it can leave that to a later batch;
//   6. advances `written`, which lets the next batch take steps 4 to 6.
// So the doorbell record only grows, and never covers a WQE that is still being written. Steps 4
// to 6 run one batch at a time, so a batch that need not ring takes them with one compare-and-swap.
//
// The last WQE of a batch asks for a CQE, which completes all earlier WQEs too. No thread is set
// aside to read those. Any that waits takes the `polling` lock, reads one CQE, and advances
// `completed`. A pending count, shared by neighbouring queues, is their sum of reserved -
// completed, so that a quiet can skip idle queues in groups. A quiet goes by `quieted`, a copy of
// `completed` that barriers' flags also advance (flag.hpp).
#pragma once

#include "work.hpp"

namespace rocshmem::net {

using abi::AtomicOp;

ROCSHMEM_INLINE abi::SendQueue* queue_at(const abi::State* state, uint32_t index) {
  return reinterpret_cast<abi::SendQueue*>(state->queues) + index;
}

ROCSHMEM_INLINE uint32_t* pending_count_of(const abi::State* state, uint32_t index) {
  return reinterpret_cast<uint32_t*>(network_of(state)->pending_counts) +
         index / abi::QUEUES_PER_PENDING_COUNT;
}

ROCSHMEM_INLINE int peer_of(const abi::State* state, uint32_t index) {
  return static_cast<int>(queue_at(state, index)->peer);
}

// Counters wrap.
ROCSHMEM_INLINE bool has_reached(uint32_t counter, uint32_t ticket) {
  return static_cast<int32_t>(counter - ticket) >= 0;
}

ROCSHMEM_INLINE_ON_AMD void report_error(abi::State* state, uint32_t index,
                                         const abi::Cqe* completion) {
  const uint32_t syndrome = mlx5::swapped(vendor::load(&completion->syndrome)) & 0xff;
  detail::report(state, abi::Problem::ErrorCompletion, abi::Operation::Network,
                 peer_of(state, index), nullptr, 0, syndrome);
}

// Reads one CQE, unless another thread is doing so: each read crosses the bus.
ROCSHMEM_INLINE_ON_AMD void poll(abi::State* state, uint32_t index) {
  abi::SendQueue* queue = queue_at(state, index);
  if (vendor::load(&queue->polling) != 0) return;
  if (vendor::update<AtomicOp::Swap>(&queue->polling, 1U) != 0) return;
  vendor::fence_acq_rel();  // Acquire: pairs with the last reader's release.
  const uint32_t consumed = vendor::load(&queue->consumed);
  const auto* completion = reinterpret_cast<const abi::Cqe*>(queue->completions) +
                           (consumed & (queue->completion_depth - 1));
  // Acquire: the NIC wrote the results, and the rest of the completion, before this word.
  const mlx5::CqeStatus status{vendor::load_acquire(&completion->index_opcode_owner)};
  if (status.is_new(consumed, queue->completion_depth)) {
    if (status.opcode() == abi::COMPLETION_OK) {
      const uint32_t completed = vendor::load(&queue->completed);
      const uint32_t entries = status.entries_after(completed);
      vendor::store(&queue->consumed, consumed + 1);
      vendor::store(reinterpret_cast<uint32_t*>(queue->completion_record),
                    mlx5::completion_record(consumed + 1));
      // Release: whoever sees either count sees the results, and the NIC has room to report the
      // WQEs that take the freed slots.
      vendor::fence_acq_rel();
      vendor::store(&queue->quieted, completed + entries);
      vendor::store(&queue->completed, completed + entries);
      vendor::update<AtomicOp::Add>(pending_count_of(state, index), 0 - entries);
    } else {
      report_error(state, index, completion);
    }
  }
  vendor::store_release(&queue->polling, 0U);  // Release: the next reader starts from these counts.
}

// Hundreds of waves may wait for one counter, and those far from their turn must not slow the
// first.
ROCSHMEM_INLINE void nap_if_far(uint32_t entries_ahead) {
  constexpr uint32_t NEAR = 64;
  constexpr uint32_t FAR = 2048;
  constexpr uint32_t NANOSECONDS_PER_ENTRY = 16;
  if (entries_ahead > NEAR)
    vendor::nap(detail::smaller(entries_ahead, FAR) * NANOSECONDS_PER_ENTRY);
}

// One poll of a wait for one of the queue's counters.
ROCSHMEM_INLINE_ON_AMD bool is_there(abi::State* state, uint32_t index, const uint32_t* counter,
                                     uint32_t ticket) {
  // Acquire: pairs with the release before each counter's store.
  const uint32_t seen = vendor::load_acquire(counter);
  if (has_reached(seen, ticket)) return true;
  nap_if_far(ticket - seen);
  if (counter == &queue_at(state, index)->completed) poll(state, index);
  return false;
}

// Waits until that counter reaches `ticket`. False if the job has failed.
ROCSHMEM_OUT_OF_LINE bool await_count(abi::State* state, uint32_t index, const uint32_t* counter,
                                      uint32_t ticket) {
  // A kernel that drains makes many calls, and none of them will complete.
  if (vendor::load(&state->failed) != 0) return false;
  return detail::spin_until(
      state, [&] { return is_there(state, index, counter, ticket); },
      [&] {
        return detail::Awaited{abi::Operation::Network, peer_of(vendor::opaque(state), index),
                               nullptr, 0, 0};
      });
}

ROCSHMEM_INLINE bool await(abi::State* state, uint32_t index, uint32_t ticket) {
  return await_count(state, index, &queue_at(state, index)->completed, ticket);
}

// The most WQEs in a batch, a power of two. It also bounds the written WQEs for which nobody has
// rung. Both together fill at most half the queue, so a batch never waits for the slots of WQEs
// that the NIC does not know of.
ROCSHMEM_INLINE uint32_t batch_limit(uint32_t depth) {
  constexpr uint32_t MOST = 256;
  return detail::smaller(depth / 4, MOST);
}

// Work for a queue. It stays in its caller's stack frame, as does a Batch: a kernel has as many
// registers as the hungriest function that it calls, and what is in memory takes none across a
// call.
struct Posting {
  abi::State* state;
  uint32_t queue;
  Work work;
};

// What a thread knows of the WQEs that it posts together with other lanes.
struct Batch {
  const Posting& posting;
  WqeWriter writer;
  vendor::Lanes lanes = 0;
  // The lanes have reserved up to `ticket`, and write from `start` to `end` next.
  uint32_t start = 0;
  uint32_t end = 0;
  uint32_t ticket = 0;
  // This thread's first WQE.
  uint32_t own = 0;
  // Whether all their slots are known to be free.
  bool has_room = false;

  ROCSHMEM_INLINE uint32_t entries() const { return posting.work.signal != 0 ? 2 : 1; }
  ROCSHMEM_INLINE bool leads() const { return vendor::rank_among(lanes) == 0; }
};

// Step 1.
ROCSHMEM_OUT_OF_LINE void reserve(Batch& batch) {
  abi::State* state = batch.posting.state;
  abi::SendQueue* queue = batch.writer.queue();
  const uint32_t count = vendor::count_of(batch.lanes) * batch.entries();
  uint32_t start = 0;
  if (batch.leads()) {
    // All four accesses are in flight together.
    vendor::update<AtomicOp::Add>(pending_count_of(state, batch.posting.queue), count);
    start = vendor::update<AtomicOp::Add>(&queue->reserved, count);
    // A failed job never has room: what it posts may be garbage, and a NIC would send it.
    const bool is_sound = vendor::load(&state->failed) == 0;
    // The NIC has read the WQEs whose slots these take, and the new ones' stores depend on this.
    const uint32_t completed = vendor::load_before_stores(&queue->completed);
    batch.has_room = is_sound && has_reached(completed, start + count - batch.writer.depth);
  }
  batch.start = vendor::first_among(batch.lanes, start);
  batch.own = batch.start + vendor::rank_among(batch.lanes) * batch.entries();
  batch.ticket = batch.start + count;
}

// Step 3, for WQE `at`, if that is among those to write now.
ROCSHMEM_OUT_OF_LINE void write(const Batch& batch, uint32_t at, const Work& work) {
  if (at - batch.start >= batch.end - batch.start) return;
  batch.writer.write(at, work, at + 1 == batch.end ? abi::WQE_SIGNALLED : 0);
}

ROCSHMEM_INLINE_ON_AMD void write_signal(const Batch& batch) {
  write(batch, batch.own + 1, batch.writer.signal_of(batch.posting.work));
}

// Ringing holds up the next batch, so it is left to that one if there is one. But a batch that
// reaches a multiple of the limit always rings, which bounds the WQEs left unrung: its `start` and
// `end` then differ in a bit at or above the limit's.
ROCSHMEM_INLINE bool must_ring(const Batch& batch) {
  return vendor::load(&batch.writer.queue()->reserved) == batch.end ||
         (batch.start ^ batch.end) >= batch_limit(batch.writer.depth);
}

// Step 5, after the record's store, for a NIC that reads the queue.
ROCSHMEM_INLINE_ON_AMD void ring_nic(const Batch& batch) {
  // The NIC reads the record when it sees the doorbell. A CPU combines its writes to the register,
  // and only a full fence orders and flushes those.
  vendor::fence_seq_cst();
  vendor::store_mmio(reinterpret_cast<uint64_t*>(batch.writer.queue()->doorbell),
                     vendor::load(reinterpret_cast<uint64_t*>(batch.writer.wqe_at(batch.end - 1))));
  vendor::fence_seq_cst();
}

// Step 4, for a batch that has found earlier ones unwritten. False if the job has failed.
ROCSHMEM_INLINE_ON_AMD bool await_turn(const Batch& batch) {
  return await_count(batch.posting.state, batch.posting.queue, &batch.writer.queue()->written,
                     batch.start);
}

// Steps 4 and 6, for a batch that leaves ringing to a later one. It gives up on a long wait, which
// needs the watchdog of `await_turn`. The update is atomic, so whoever acquires `written` later
// acquires the earlier batches too, and this one need not.
ROCSHMEM_OUT_OF_LINE bool try_pass_turn(const Batch& batch) {
  constexpr uint32_t MOST_POLLS = 256;
  uint32_t* written = &batch.writer.queue()->written;
  const uint32_t start = batch.start;
  const uint32_t end = batch.end;
  ROCSHMEM_NO_UNROLL
  for (uint32_t polls = 0; polls < MOST_POLLS; ++polls) {
    const uint32_t seen = vendor::compare_swap(written, start, end);
    if (seen == start) return true;
    nap_if_far(start - seen);
    vendor::relax(polls);
  }
  return false;
}

// Steps 4 to 6.
ROCSHMEM_INLINE_ON_AMD void publish(const Batch& batch) {
  // Read before the fence, which then acquires the earlier batches too: a lone poster needs no
  // second one. Ringing when another batch has come meanwhile does no harm.
  const bool has_turn = vendor::load(&batch.writer.queue()->written) == batch.start;
  bool rings = must_ring(batch);
  // So is what the record's store needs, since the fence empties the cache.
  auto* record = reinterpret_cast<uint32_t*>(batch.writer.queue()->doorbell_record);
  const uint32_t posted = mlx5::doorbell_record(batch.end);
  // Release, for the WQEs and for all that their threads have ordered before them: the NIC that
  // sees the record sees the data that they name.
  vendor::fence_acq_rel();
  if (!has_turn) {
    if (!must_ring(batch) && try_pass_turn(batch)) return;  // A release through that fence.
    if (!await_turn(batch)) return;
    rings = must_ring(batch);
    if (rings) vendor::fence_acq_rel();  // Release, for the earlier batches' WQEs.
  }
  if (rings) {
    vendor::store(record, posted);
    // Release, in either: the next batch's record lands after this one.
    batch.writer.queue()->doorbell == 0 ? vendor::fence_acq_rel() : ring_nic(batch);
  }
  // A release through the first fence. As an update, it passes on the earlier batches' too.
  vendor::update<AtomicOp::Add>(&batch.writer.queue()->written, batch.end - batch.start);
}

// Steps 2 to 6, for as many of the lanes' WQEs as one batch may have. Says whether more are left.
ROCSHMEM_OUT_OF_LINE bool advance(Batch& batch) {
  const uint32_t depth = batch.writer.depth;
  batch.end = batch.start + detail::smaller(batch.ticket - batch.start, batch_limit(depth));
  const bool may_write =
      batch.leads() &&
      (batch.has_room || await(batch.posting.state, batch.posting.queue, batch.end - depth));
  if (vendor::first_among(batch.lanes, may_write ? 1 : 0) == 0) return false;
  write(batch, batch.own, batch.posting.work);
  if (batch.entries() == 2) write_signal(batch);
  // The first lane's release then covers the WQEs of all.
  vendor::finish_remote_stores();
  vendor::sync_among(batch.lanes);
  if (batch.leads()) publish(batch);
  batch.start = batch.end;
  return batch.start != batch.ticket;
}

// Posts one WQE, or two if the work has a signal, and gives the last one's ticket. The lanes of a
// wave that post to one queue share a reservation, a doorbell and a completion. A full queue blocks
// them.
ROCSHMEM_OUT_OF_LINE uint32_t post(const Posting& posting) {
  Batch batch{posting, {network_of(posting.state), queue_at(posting.state, posting.queue)}};
  // On the CPU, a thread that waits lets its whole block run first. Reserve only when no batch is
  // unwritten, or each suspended holder would cost the next one such a round.
  while (vendor::THREADS_TAKE_TURNS) {
    const abi::SendQueue* queue = batch.writer.queue();
    const uint32_t reserved = vendor::load(&queue->reserved);
    if (has_reached(vendor::load(&queue->written), reserved)) break;
    if (!await_count(posting.state, posting.queue, &queue->written, reserved)) break;
  }
  // Lanes in lockstep go queue by queue, so that none holds a reservation while it cannot run.
  while (vendor::any_in_lockstep(batch.lanes == 0)) {
    if (batch.lanes != 0) continue;
    batch.lanes = vendor::lanes_sharing(2 * posting.queue + batch.entries());
    if (batch.lanes == 0) continue;
    reserve(batch);
    while (advance(batch)) {
    }
    vendor::sync_among(batch.lanes);  // They leave together, and so can share their next batch too.
  }
  return batch.ticket;
}

ROCSHMEM_INLINE bool post_and_await(const Posting& posting) {
  const uint32_t ticket = post(posting);
  return await(posting.state, posting.queue, ticket);
}

}  // namespace rocshmem::net
