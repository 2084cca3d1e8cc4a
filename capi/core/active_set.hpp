// Collectives over an active set. Only its members take part, so it cannot be given a team's slot:
// a plan's transfers run between two barriers in the caller's pSync instead.
#pragma once

#include <stdlib.h>

#include "core.hpp"

extern "C" [[noreturn]] void rocshmem_core_refuse_buffers(int world_pe);

namespace rocshmem::core {

// A pSync array. It is all zero between calls.
struct SetWords {
  uint64_t arrived;
  uint64_t released;
  uint64_t published;  // A collect's count, and for any other call the hash of its layout.
  uint64_t call;       // A signature. A barrier has none.
};

// Out of line, since each is used in many places.
ROCSHMEM_OUT_OF_LINE void add(const Team<>& set, uint64_t* word, uint64_t value, int pe) {
  atomic_add(set, word, value, pe, Order::Release);
}

// Waits for a bit from each of `count` members, and takes them back. No more come until the caller
// answers.
ROCSHMEM_OUT_OF_LINE bool take(const Team<>& set, const SetWords* words, uint64_t* word,
                               abi::Operation operation, int64_t first, int64_t count) {
  const uint64_t all = (uint64_t{1} << count) - 1;
  const auto awaited = [&] {
    const uint64_t seen = vendor::load(word);
    // All may have come since the last poll.
    const int64_t late = first + __builtin_ctzll(~seen) % count;
    return detail::Awaited{operation, detail::world_pe(set.data, static_cast<int>(late)), word,
                           vendor::load(&words->call), seen};
  };
  const auto have_come = [&] { return vendor::load(word) == all; };
  // The spin names a member if it lasts, and the wait then acquires.
  if (!detail::spin_until(detail::state_of(set.data), have_come, awaited) ||
      !wait_until(set, word, Cmp::Eq, all))
    return false;
  add(set, word, -all, set.my_pe());
  return true;
}

// Completes the caller's operations and waits for all members: arrivals go up a tree, and the
// release comes down. False if the job has failed.
ROCSHMEM_OUT_OF_LINE bool meet(const Team<>& set, SetWords* words, abi::Operation operation) {
  constexpr int CHILDREN = 8;
  const int64_t first = int64_t{set.my_pe()} * CHILDREN + 1;
  const int64_t end = detail::smaller<int64_t>(first + CHILDREN, set.n_pes());
  quiet(set);
  if (first < end && !take(set, words, &words->arrived, operation, first, end - first))
    return false;
  if (set.my_pe() != 0) {
    const int parent = (set.my_pe() - 1) / CHILDREN;
    add(set, &words->arrived, uint64_t{1} << (set.my_pe() - 1) % CHILDREN, parent);
    if (!take(set, words, &words->released, operation, parent, 1)) return false;
  }
  for (int64_t child = first; child < end; ++child)
    add(set, &words->released, 1, static_cast<int>(child));
  return true;
}

// Says which call this member makes, and with which buffers. A pSync has no word to spare for a
// collect's hash, so its destination takes the place of its size, which members do not share.
ROCSHMEM_OUT_OF_LINE void announce(SetWords* words, detail::Signature signature, bool is_collect) {
  // Each member fetches a broadcast for itself, and the root has no destination.
  if (signature.operation == abi::Operation::Broadcast) signature.layout.dest = 0;
  if (is_collect) {
    signature.bytes = signature.layout.dest;
  } else {
    vendor::store(&words->published, uint64_t{signature.layout.hash()});
  }
  vendor::store(&words->call, signature.bits());
}

// Between a call's two barriers, fails the job if the next member makes another call. If any two
// differ, some member that is not in a barrier finds so.
ROCSHMEM_OUT_OF_LINE bool next_agrees(const Team<>& set, const SetWords* words, bool is_collect) {
  const int next = (set.my_pe() + 1) % set.n_pes();
  const uint64_t ours = vendor::load(&words->call);
  uint64_t fetched[2] = {};
  get(set, fetched, &words->published, 2, next);
  const auto [hash, theirs] = fetched;
  const bool has_other_buffers =
      is_collect ? theirs != ours && (theirs ^ ours) >> abi::SIGNATURE_SIZE_BITS == 0
                 : theirs == ours && hash != vendor::load(&words->published);
  if (has_other_buffers) rocshmem_core_refuse_buffers(detail::world_pe(set.data, next));
  if (theirs != ours) {
    detail::report(detail::state_of(set.data), abi::Problem::Mismatch, abi::Operation::Wait,
                   detail::world_pe(set.data, next), nullptr, ours, theirs);
  }
  return theirs == ours;
}

// `set` is the plan's team. A plan uses one of two things of a slot, which this puts in its place:
// a collect the published word, and a reduction staging bytes that only its own PE touches.
template <class Plan>
void run_on_set(const Plan& plan, Team<>& set, SetWords* words) {
  if (!plan.admit() || !detail::admit(set.data, Plan::operation, words, 1, set.my_pe())) return;
  constexpr bool IS_COLLECT = std::is_same_v<Plan, detail::Collect<Team<>, char>>;
  void* staging = nullptr;
  set.data.sync = detail::address_of(&words->published) - offsetof(abi::SyncWords, published);
  if (Plan::operation == abi::Operation::Reduce && !detail::is_mapped(set)) {
    staging = malloc(abi::STAGING_BYTES + sizeof(vendor::Chunk) * set.n_pes());
    if (staging == nullptr) abort();
    set.data.sync += detail::address_of(staging) - detail::address_of(detail::staging(set));
  }
  plan.template publish<Thread>();
  announce(words, plan.signature(), IS_COLLECT);
  if (meet(set, words, Plan::operation) && next_agrees(set, words, IS_COLLECT)) {
    plan.template move<Thread>();
    // After a failure they stay, or a member that has yet to compare would take it for a barrier.
    if (meet(set, words, Plan::operation)) {
      vendor::store(&words->call, uint64_t{0});
      vendor::store(&words->published, uint64_t{0});
    }
  }
  free(staging);
}

}  // namespace rocshmem::core
