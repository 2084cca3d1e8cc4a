// Telling the host of a bad call or a long wait, and learning that the job has failed. Nothing
// traps, since a trap destroys the GPU context: waits fail instead, and the kernel drains.
#pragma once

#include "bits.hpp"

namespace rocshmem::detail {

using abi::Operation;
using abi::Problem;

ROCSHMEM_INLINE abi::State* state_of(const abi::ContextData& data) {
  return reinterpret_cast<abi::State*>(data.state);
}

// Coarse time, which fits one register.
ROCSHMEM_INLINE uint32_t beats() {
  return static_cast<uint32_t>(vendor::clock_ticks() >> abi::TICKS_PER_BEAT_LOG2);
}

ROCSHMEM_INLINE uint64_t* abort_flag(abi::State* state) {
  return reinterpret_cast<uint64_t*>(vendor::load(&state->abort));
}

// The first report of each sort wins. Every problem but a stall fails the job.
ROCSHMEM_INLINE void report(abi::State* state, Problem problem, Operation operation, int pe,
                            const void* address, uint64_t expected, uint64_t observed) {
  const bool fatal = problem != Problem::Stalled;
  if (fatal) {
    vendor::store(abort_flag(state), uint64_t{1});
    // The flag is visible before anything that this thread sends from now on, and before
    // `failed` lets other threads give up.
    vendor::fence_acq_rel();
    vendor::store(&state->failed, 1U);
  }
  uint32_t* claimed = fatal ? &state->fault_claimed : &state->stall_claimed;
  if (vendor::update<abi::AtomicOp::Swap>(claimed, 1U) != 0) return;
  auto* health = reinterpret_cast<abi::Health*>(vendor::load(&state->health));
  abi::Report* record = fatal ? &health->fault : &health->stall;
  vendor::store(&record->operation, static_cast<uint32_t>(operation));
  vendor::store(as_word(&record->pe), static_cast<uint32_t>(pe));
  vendor::store(&record->address, address_of(address));
  vendor::store(&record->expected, expected);
  vendor::store(&record->observed, observed);
  // Release: a host that sees the problem sees the fields above.
  vendor::store_release(&record->problem, static_cast<uint32_t>(problem));
}

// Tells the host's next synchronization of a call that did nothing. The job goes on.
ROCSHMEM_INLINE void decline(abi::State* state, abi::Outcome outcome, int detail) {
  auto* health = reinterpret_cast<abi::Health*>(vendor::load(&state->health));
  vendor::store(&health->declined,
                uint64_t{static_cast<uint32_t>(outcome)} << 32 | static_cast<uint32_t>(detail));
}

// The abort flag is across the bus, so all threads together read it about once a beat.
ROCSHMEM_INLINE bool has_failed(abi::State* state, uint32_t now) {
  if (vendor::load(&state->failed) != 0) return true;
  if (vendor::load(&state->last_check) == now) return false;
  vendor::store(&state->last_check, now);
  if (vendor::load(abort_flag(state)) == 0) return false;
  vendor::store(&state->failed, 1U);
  return true;
}

// What a spin waits for, in case it must be reported.
struct Awaited {
  Operation operation;
  int pe;
  const void* address;
  uint64_t expected;
  uint64_t observed;
};
inline constexpr int ANY_PE = -1;

// The slow part of a wait, which runs once in so many polls.
inline constexpr uint32_t POLLS_PER_CHECK = 64;

class Patience {
 public:
  // False once the wait must end in failure.
  template <class Describe>
  ROCSHMEM_INLINE bool check(abi::State* state, Describe describe) {
    const uint32_t now = beats();
    if (has_failed(state, now)) return false;
    if (started_ == 0) started_ = now;
    const bool timed_out = now - started_ > vendor::load(&state->timeout_beats);
    if (timed_out || now - started_ > vendor::load(&state->stall_beats)) {
      const Awaited awaited = describe();
      report(state, timed_out ? Problem::TimedOut : Problem::Stalled, awaited.operation, awaited.pe,
             awaited.address, awaited.expected, awaited.observed);
    }
    return !timed_out;
  }

 private:
  uint32_t started_ = 0;
};

// Polls until `done()`, and gives false if the wait fails first. The inner loop is the fast path.
// `inspect()` runs every few milliseconds, and may fail the job.
template <class Done, class Describe, class Inspect>
ROCSHMEM_INLINE bool spin_until(abi::State* state, Done done, Describe awaited, Inspect inspect) {
  constexpr uint32_t POLLS_PER_INSPECTION = 256 * POLLS_PER_CHECK;
  Patience patience;
  for (uint32_t polls = 0;;) {
    ROCSHMEM_NO_UNROLL
    for (uint32_t poll = 0; poll < POLLS_PER_CHECK; ++poll) {
      if (done()) return true;
      vendor::relax(polls + poll);
    }
    polls += POLLS_PER_CHECK;
    if (polls % POLLS_PER_INSPECTION == 0) inspect();
    if (!patience.check(state, awaited)) return false;
  }
}

template <class Done, class Describe>
ROCSHMEM_INLINE bool spin_until(abi::State* state, Done done, Describe awaited) {
  return spin_until(state, done, awaited, [] {});
}

// For a test that found nothing: its caller probably polls, so yield as a spin would, and say
// whether the job has failed.
ROCSHMEM_INLINE bool missed_for_good(abi::State* state) {
  constexpr uint32_t POLLS_WORTH_A_YIELD = 256;
  vendor::relax(POLLS_WORTH_A_YIELD);
  return has_failed(state, beats());
}

}  // namespace rocshmem::detail
