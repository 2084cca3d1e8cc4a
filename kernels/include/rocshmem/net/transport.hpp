// All that the rest of the library knows of a network. The calls are out of line, so that they cost
// the paths to mapped peers no code, and they take arguments that have been checked. `remote` is
// this PE's copy of a symmetric address.
//
// A call picks its context's queue to the peer, describes the operation as a Work (work.hpp) and
// posts it (queue.hpp). Local memory that is not registered (regions.hpp) goes through a bounce
// buffer (bounce.hpp). What no NIC can do becomes a command for the proxy. If a NIC reads the
// queues directly, commands have one more queue set, which the proxy reads.
#pragma once

#include "../detail/copy.hpp"
#include "bounce.hpp"

namespace rocshmem::net {

// Only calls into this file are indirect. Within it, ptxas would take one for recursion.
using vendor::indirect;

// A context's way to one peer.
struct Route {
  abi::State* state;
  uint32_t queue;
};

// Contexts take the queue sets in turn.
ROCSHMEM_INLINE uint32_t first_queue(const abi::State* state, uint32_t context) {
  const abi::Network* network = network_of(state);
  return context == 0 ? 0 : context % network->queue_sets * network->n_pes;
}

ROCSHMEM_OUT_OF_LINE uint32_t queue_for(const abi::State* state, uint32_t context, int world_pe) {
  return first_queue(state, context) + world_pe;
}

ROCSHMEM_INLINE Route route(abi::State* state, uint32_t context, int world_pe) {
  return {state, indirect(&queue_for)(state, context, world_pe)};
}

// Whether earlier work is only ordered before later work, or completed.
enum class Wait : uint32_t { No, Yes };

// Makes what a NIC has written to the heap visible to the caller, where that takes the host.
ROCSHMEM_OUT_OF_LINE void flush_inbound(abi::State* state) {
  const abi::Network* network = network_of(state);
  if (network->host_flushes == 0) return;
  const uint32_t queue_set = network->is_direct != 0 ? network->queue_sets : 0;
  const uint32_t queue = queue_set * network->n_pes + network->my_pe;
  const Work flush{code_of(Verb::Command, false, abi::COMMAND_FLUSH), 0, 0, 0, 0};
  await(state, queue, post(state, queue, flush));
}

// Writes the low `bytes` of two words.
ROCSHMEM_INLINE void put_value(Route route, const void* remote, uint32_t bytes, uint64_t low,
                               uint64_t high = 0) {
  indirect (&post)(route.state, route.queue,
                   {code_of(Verb::WriteValue), bytes, address_of(remote), low, high});
}

// Whether a put of that size is done with its source at once.
ROCSHMEM_INLINE bool is_inline(size_t bytes) { return bytes <= abi::INLINE_BYTES; }

template <class Way>
ROCSHMEM_OUT_OF_LINE void copy_bounced(char* to, const char* from, uint32_t bytes) {
  detail::copy<Thread, Way, 1>(to, from, bytes);
}

// Moves at most one buffer's worth, and waits for that.
template <bool is_put>
ROCSHMEM_OUT_OF_LINE void bounce(Route route, uint64_t remote, char* local, uint32_t bytes) {
  with_bounce(route.state, bytes, [&](char* buffer) {
    if constexpr (is_put) copy_bounced<detail::Outbound>(buffer, local, bytes);
    const Work work{code_of(is_put ? Verb::Write : Verb::Read, false, 0, abi::REGION_BOUNCE), bytes,
                    remote, address_of(buffer), 0};
    await(route.state, route.queue, post(route.state, route.queue, work));
    if constexpr (!is_put) copy_bounced<detail::Inbound>(local, buffer, bytes);
  });
}

// Starts to move a range between a peer and any memory. `size` threads make the call, each with its
// `rank`. They share the work only if it needs bounce buffers, and then they finish it.
template <bool is_put>
ROCSHMEM_OUT_OF_LINE void move(Route route, const void* remote, char* local, size_t bytes,
                               uint32_t rank, uint32_t size) {
  constexpr Verb VERB = is_put ? Verb::Write : Verb::Read;
  const Verb verb = is_put && is_inline(bytes) ? Verb::WriteInline : VERB;
  const uint32_t region =
      verb == Verb::WriteInline ? 0 : region_of(network_of(route.state), address_of(local), bytes);
  if (region != NO_REGION) {
    if (rank != 0) return;
    ROCSHMEM_NO_UNROLL
    for (size_t at = 0; at < bytes; at += abi::LARGEST_TRANSFER) {
      const auto part =
          static_cast<uint32_t>(detail::smaller<size_t>(bytes - at, abi::LARGEST_TRANSFER));
      post(route.state, route.queue,
           {code_of(verb, false, 0, region), part, address_of(remote) + at, address_of(local) + at,
            0});
    }
    return;
  }
  constexpr size_t STEP = abi::LARGE_BOUNCE_BYTES;
  ROCSHMEM_NO_UNROLL
  for (size_t at = rank * STEP; at < bytes; at += size * STEP) {
    const auto part = static_cast<uint32_t>(detail::smaller(bytes - at, STEP));
    bounce<is_put>(route, address_of(remote) + at, local + at, part);
  }
}

template <class Group>
ROCSHMEM_INLINE void put(Route route, void* remote, const void* local, size_t bytes) {
  indirect (&move<true>)(route, remote, static_cast<char*>(const_cast<void*>(local)), bytes,
                         Group::rank(), Group::size());
}

// Posts a put and its signal as two WQEs. `work` comes as a WriteInline, whatever its size. Gives
// false, and posts nothing, if the source is neither inline nor registered, or if the signal is set
// on a direct queue. All threads of a group get the same answer, and only the one that `posts`
// posts.
ROCSHMEM_OUT_OF_LINE bool try_put_signal(abi::State* state, uint32_t context, int world_pe,
                                         Work work, bool posts) {
  const uint32_t queue = first_queue(state, context) + world_pe;
  const bool sets = work.op() == static_cast<uint32_t>(AtomicOp::Set);
  if (sets && network_of(state)->is_direct != 0) return false;
  if (work.size <= sizeof work.first) {
    // Load the payload now, so that the load overlaps with those of the queue's fields.
    work.first = uint64_t{payload_word(work, 1)} << 32 | payload_word(work, 0);
    work.code = code_of(Verb::WriteValue, false, work.op());
  } else if (!is_inline(work.size)) {
    const uint32_t region = region_of(network_of(state), work.first, work.size);
    if (region == NO_REGION) return false;
    work.code = code_of(Verb::Write, false, work.op(), region);
  }
  if (posts) post(state, queue, work);
  return true;
}

template <class Group>
ROCSHMEM_INLINE void get(Route route, void* local, const void* remote, size_t bytes) {
  indirect (&move<false>)(route, remote, static_cast<char*>(local), bytes, Group::rank(),
                          Group::size());
}

// Posts a read or an atomic whose result is a word, and waits for that.
ROCSHMEM_OUT_OF_LINE uint64_t fetch(Route route, Work work) {
  uint64_t result = 0;
  with_bounce(route.state, sizeof result, [&](char* buffer) {
    if (work.verb() == Verb::Read) {
      work.first = address_of(buffer);
    } else {
      work.size = mlx5::low(address_of(buffer) -
                            region_at(network_of(route.state), abi::REGION_BOUNCE).address);
    }
    await(route.state, route.queue, post(route.state, route.queue, work));
    result = vendor::load(reinterpret_cast<uint64_t*>(buffer));
  });
  return result;
}

// Reads an aligned word into the low `bytes` of the result.
ROCSHMEM_INLINE uint64_t get_value(Route route, const void* remote, uint32_t bytes) {
  const uint32_t code = code_of(Verb::Read, false, 0, abi::REGION_BOUNCE);
  return indirect(&fetch)(route, {code, bytes, address_of(remote), 0, 0});
}

// Flags for `atomic`'s `needs`. FENCE: it lands after all earlier work on the route.
inline constexpr uint32_t FENCE = 1;
// RESULT: it is complete on return, and gives the earlier value.
inline constexpr uint32_t RESULT = 2;

// Replaces a 64-bit word through a direct queue, and gives the earlier value. A NIC's own swap does
// not fit one WQE, so this is a loop of compare-and-swaps.
ROCSHMEM_INLINE uint64_t swap_directly(Route route, uint64_t remote, uint64_t value, bool fenced) {
  // Signals mostly count rounds, or go from 0 to 1.
  uint64_t guess = value - 1;
  while (true) {
    const uint64_t found =
        fetch(route, {code_of(Verb::CompareSwap, fenced), 0, remote, value, guess});
    if (found == guess || found == value || vendor::load(&route.state->failed) != 0) return found;
    guess = found;
  }
}

ROCSHMEM_OUT_OF_LINE uint64_t atomic(Route route, const void* remote, AtomicOp op, uint32_t width,
                                     uint32_t needs, uint64_t operand, uint64_t compare) {
  const abi::Network* network = network_of(route.state);
  Verb verb = Verb::Command;
  // A fetch adds nothing: a read could overtake the caller's earlier atomics on the word.
  const bool adds = op == AtomicOp::Add || op == AtomicOp::Fetch;
  if (width == sizeof(uint64_t) && adds) verb = Verb::FetchAdd;
  if (op == AtomicOp::Fetch) operand = 0;
  if (width == sizeof(uint64_t) && op == AtomicOp::CompareSwap) verb = Verb::CompareSwap;
  if (verb == Verb::Command && network->is_direct != 0) {
    if (width == sizeof(uint64_t) && (op == AtomicOp::Set || op == AtomicOp::Swap))
      return swap_directly(route, address_of(remote), operand, (needs & FENCE) != 0);
    // No fence spans two queues, so the direct queue drains first, and the command is awaited.
    await(route.state, route.queue, vendor::load(&queue_at(route.state, route.queue)->reserved));
    route.queue = network->queue_sets * network->n_pes + route.queue % network->n_pes;
    needs |= RESULT;
  }
  const Work work{code_of(verb, (needs & FENCE) != 0, static_cast<uint32_t>(op), width), 0,
                  address_of(remote), operand, compare};
  if ((needs & RESULT) != 0) return fetch(route, work);
  post(route.state, route.queue, work);
  return 0;
}

// Calls `visit` with each of `count` queues from `first` that has unfinished WQEs, and with the
// ticket of its last. It reads nothing across the bus, and nothing of a group that is idle.
template <class Visit>
ROCSHMEM_INLINE void for_busy_queues(abi::State* state, uint32_t first, uint32_t count,
                                     Visit visit) {
  ROCSHMEM_NO_UNROLL
  for (uint32_t index = first; index < first + count; ++index) {
    // Acquire, here and below: pairs with the release of the thread that read the completion.
    if (vendor::load_acquire(pending_count_of(state, index)) == 0) {
      index |= abi::QUEUES_PER_PENDING_COUNT - 1;
      continue;
    }
    const abi::SendQueue* queue = queue_at(state, index);
    const uint32_t ticket = vendor::load(&queue->reserved);
    if (!has_reached(vendor::load_acquire(&queue->completed), ticket)) visit(index, ticket);
  }
}

// A fence or a quiet on `count` queues from `first`, except those to `spared_pe`.
ROCSHMEM_OUT_OF_LINE void order(abi::State* state, uint32_t first, uint32_t count, Wait wait,
                                int spared_pe) {
  // A no-op tells a proxy that somebody is waiting. A fence is an empty write: a no-op never leaves
  // the NIC, which need not order anything around it.
  for_busy_queues(state, first, count, [&](uint32_t index, uint32_t /*ticket*/) {
    if (peer_of(state, index) == spared_pe) return;
    const uint32_t code = wait == Wait::No ? code_of(Verb::WriteValue, true) : code_of(Verb::Nop);
    post(state, index, {code, 0, region_at(network_of(state), abi::REGION_HEAP).address, 0, 0});
  });
  if (wait == Wait::No) return;
  for_busy_queues(state, first, count, [&](uint32_t index, uint32_t ticket) {
    if (peer_of(state, index) != spared_pe) await(state, index, ticket);
  });
  flush_inbound(state);
}

// Orders the work on a route before later work there, or completes it.
ROCSHMEM_INLINE void order_one(Route route, Wait wait) {
  indirect (&order)(route.state, route.queue, 1, wait, detail::ANY_PE);
}

// The same for each of a context's routes, except that to `spared_pe`.
ROCSHMEM_OUT_OF_LINE void order_all(abi::State* state, uint32_t context, Wait wait, int spared_pe) {
  order(state, first_queue(state, context), network_of(state)->n_pes, wait, spared_pe);
}

// Completes the work of all contexts.
ROCSHMEM_INLINE void complete_everything(abi::State* state) {
  const abi::Network* network = network_of(state);
  indirect (&order)(state, 0, network->queue_sets * network->n_pes, Wait::Yes, detail::ANY_PE);
}

}  // namespace rocshmem::net
