// Collectives over an active set. Only its members take part, so it cannot be given a team's slot:
// a plan's transfers run between two barriers in the caller's pSync instead.
#pragma once

#include <stdlib.h>

#include "core.hpp"

namespace rocshmem::core {

// A pSync array. It is all zero between calls.
struct SetWords {
  uint64_t arrived;
  uint64_t released;
  uint64_t published;
};

// Out of line, since each is used in many places.
ROCSHMEM_OUT_OF_LINE void add(const Team<>& set, uint64_t* word, uint64_t value, int pe) {
  atomic_add(set, word, value, pe, Order::Release);
}

// Waits for `count` additions, and takes them back. No more come until the caller answers.
ROCSHMEM_OUT_OF_LINE bool take(const Team<>& set, uint64_t* word, uint64_t count) {
  if (!wait_until(set, word, Cmp::Eq, count)) return false;
  add(set, word, -count, set.my_pe());
  return true;
}

// Completes the caller's operations and waits for all members: arrivals go up a tree, and the
// release comes down. False if the job has failed.
ROCSHMEM_OUT_OF_LINE bool meet(const Team<>& set, SetWords* words) {
  constexpr int64_t CHILDREN = 8;
  const int64_t first = set.my_pe() * CHILDREN + 1;
  const int64_t end = detail::smaller<int64_t>(first + CHILDREN, set.n_pes());
  quiet(set);
  if (first < end && !take(set, &words->arrived, end - first)) return false;
  if (set.my_pe() != 0) {
    add(set, &words->arrived, 1, static_cast<int>((set.my_pe() - 1) / CHILDREN));
    if (!take(set, &words->released, 1)) return false;
  }
  for (int64_t child = first; child < end; ++child)
    add(set, &words->released, 1, static_cast<int>(child));
  return true;
}

// `set` is the plan's team. A plan uses one of two things of a slot, which this puts in its place:
// a collect the published word, and a reduction staging bytes that only its own PE touches.
template <class Plan>
void run_on_set(const Plan& plan, Team<>& set, SetWords* words) {
  if (!plan.admit() || !detail::admit(set.data, Plan::operation, words, 1, set.my_pe())) return;
  void* staging = nullptr;
  set.data.sync = detail::address_of(&words->published) - offsetof(abi::SyncWords, published);
  if (Plan::operation == abi::Operation::Reduce && !detail::is_mapped(set)) {
    staging = malloc(abi::STAGING_BYTES + sizeof(vendor::Chunk) * set.n_pes());
    if (staging == nullptr) abort();
    set.data.sync += detail::address_of(staging) - detail::address_of(detail::staging(set));
  }
  plan.template publish<Thread>();
  if (meet(set, words)) plan.template move<Thread>();
  meet(set, words);
  vendor::store(&words->published, uint64_t{0});
  free(staging);
}

}  // namespace rocshmem::core
