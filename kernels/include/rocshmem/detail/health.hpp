// Telling the host of a bad call or a long wait, and learning that the job has failed. Nothing
// traps, since a trap destroys the GPU context: waits fail instead, and the kernel drains.
//
// abi::Health is in host memory, and slow to reach. abi::State is near the kernel, and holds the
// claims on Health's records and a cached copy of the abort flag, `failed`.
//
//   A fault      The thread raises the abort flag, sets `failed`, and claims Health::fault. Only
//                the first to claim it fills it in.
//   A long wait  The thread claims the record for its kind of operation, and fills it in if the
//                host has cleared it. The job goes on, and the host decides what to print.
//
// A record's `problem` is written last, with release. A PE raises the abort flag before it can send
// wrong data, so a peer that has received such data can find the flag raised.
#pragma once

#include "bits.hpp"
#include "lean.hpp"
#include "trace.hpp"

namespace rocshmem::detail {

using abi::Operation;
using abi::Problem;

ROCSHMEM_INLINE abi::State* state_of(const abi::ContextData& data) {
  return reinterpret_cast<abi::State*>(data.state);
}

// The time in beats, a unit that is coarse enough for one register.
ROCSHMEM_INLINE uint32_t beats() {
  return static_cast<uint32_t>(vendor::clock_ticks() >> abi::TICKS_PER_BEAT_LOG2);
}

ROCSHMEM_INLINE uint64_t* abort_flag(abi::State* state) {
  return reinterpret_cast<uint64_t*>(vendor::load(&state->abort));
}

// What a report is about. Only waits fill in `team`, `comparison` and `layout`.
struct Awaited {
  Operation operation;
  int pe;
  const void* address;
  uint64_t expected;
  uint64_t observed;
  uint64_t team = 0;
  abi::Cmp comparison = abi::Cmp::Eq;
  const uint64_t* layout = nullptr;
};
inline constexpr int ANY_PE = -1;

ROCSHMEM_INLINE abi::Health* health_of(abi::State* state) {
  return reinterpret_cast<abi::Health*>(vendor::load(&state->health));
}

// Fails the job. True for the first caller, which then owns the record of the fault. One that has
// gone on after a failure is not the first: its report could overtake that of the cause.
ROCSHMEM_INLINE bool claim_fault(abi::State* state) {
  // Otherwise the addresses below are computed ahead, and take registers from the fast path.
  state = vendor::opaque(state);
  const bool is_news = vendor::load(&state->failed) == 0;
  vendor::store(abort_flag(state), uint64_t{1});
  // The flag is visible before anything that this thread sends from now on, and before `failed`
  // lets other threads give up.
  vendor::fence_acq_rel();
  vendor::store(&state->failed, 1U);
  return is_news &&
         vendor::update_among_blocks<abi::AtomicOp::Swap>(&state->fault_claimed, 1U) == 0;
}

ROCSHMEM_INLINE void publish(abi::Report* record, Problem problem, const Awaited& about) {
  vendor::store(&record->operation, static_cast<uint32_t>(about.operation));
  vendor::store(as_word(&record->pe), static_cast<uint32_t>(about.pe));
  vendor::store(&record->address, address_of(about.address));
  vendor::store(&record->expected, about.expected);
  vendor::store(&record->observed, about.observed);
  // Release: a host that sees the problem sees the other fields.
  vendor::store_release(&record->problem, static_cast<uint32_t>(problem));
}

// Fails the job for a bad call. The first report wins.
ROCSHMEM_INLINE void report(abi::State* state, Problem problem, Operation operation, int pe,
                            const void* address, uint64_t expected, uint64_t observed) {
  if (claim_fault(state))
    publish(&health_of(state)->fault, problem, {operation, pe, address, expected, observed});
}

// Tells the host's next synchronization of a call that did nothing. The job goes on.
ROCSHMEM_INLINE void decline(abi::State* state, abi::Outcome outcome, int detail) {
  vendor::store(&health_of(state)->declined,
                uint64_t{static_cast<uint32_t>(outcome)} << 32 | static_cast<uint32_t>(detail));
}

// Whether the job has failed. The abort flag is in host memory, so all threads together read it
// about once a beat.
ROCSHMEM_INLINE bool has_failed(abi::State* state, uint32_t now) {
  if (vendor::load(&state->failed) != 0) return true;
  if (vendor::load(&state->last_check) == now) return false;
  vendor::store(&state->last_check, now);
  if (vendor::load(abort_flag(state)) == 0) return false;
  vendor::store(&state->failed, 1U);
  return true;
}

// The records of long waits are in host memory too, so each is written at most once a period. Its
// claim word holds the period of the last write, or BEING_WRITTEN. A wait that the job's failure
// ends uses LAST_PERIOD, which no clock gives, so a recent write does not suppress it.
inline constexpr uint32_t BEATS_PER_PERIOD = 256;
inline constexpr uint32_t LAST_PERIOD = UINT32_MAX - 1;
inline constexpr uint32_t BEING_WRITTEN = UINT32_MAX;

// Shows a wait to the host, which decides what to say of it. One that has `timed_out` fails the
// job. Any other is skipped while its operation's record is in use, and its next check tries again.
ROCSHMEM_INLINE void show_wait(abi::State* state, const Awaited& awaited, uint32_t started,
                               uint32_t waited, uint32_t period, bool timed_out) {
  const auto index = static_cast<uint32_t>(awaited.operation);
  uint32_t* claim = &state->waits_claimed[index];
  if (timed_out) {
    if (!claim_fault(state)) return;
  } else {
    const uint32_t last = vendor::load(claim);
    if (last == period || last == BEING_WRITTEN ||
        vendor::update_among_blocks<abi::AtomicOp::Swap>(claim, BEING_WRITTEN) == BEING_WRITTEN)
      return;
    vendor::fence_acq_rel();  // Acquire: pairs with the last owner's release below.
  }
  abi::Report* record = timed_out ? &health_of(state)->fault : &health_of(state)->waits[index];
  // Acquire: pairs with the host's release after it has read the record.
  if (vendor::load_acquire(&record->problem) == static_cast<uint32_t>(Problem::None)) {
    vendor::store(&record->comparison, static_cast<uint32_t>(awaited.comparison));
    vendor::store(&record->team, awaited.team);
    vendor::store(&record->started, started);
    vendor::store(&record->waited, waited);
    ROCSHMEM_NO_UNROLL
    for (uint32_t i = 0; awaited.layout != nullptr && i < abi::LAYOUT_WORDS; ++i)
      vendor::store(record->layout + i, vendor::load(awaited.layout + i));
    publish(record, timed_out ? Problem::TimedOut : Problem::Stalled, awaited);
  }
  // Release: the record's next owner sees these stores.
  if (!timed_out) vendor::store_release(claim, period);
}

inline constexpr uint32_t POLLS_PER_CHECK = 64;

// The slow part of a wait, which runs once in POLLS_PER_CHECK polls: it times the wait, shows a
// long one to the host, and notices a failed job.
class Watchdog {
 public:
  // False once the wait must end in failure.
  template <class Describe>
  ROCSHMEM_INLINE bool check(abi::State* state, Describe describe) {
    forget(state);  // Otherwise the addresses below are computed ahead of the wait.
    const uint32_t now = beats();
    const bool failed = has_failed(state, now);
    if (started_ == 0) started_ = now;
    const uint32_t waited = now - started_;
    if (!failed && waited <= vendor::load(&state->linger_beats)) return true;
    const bool timed_out = !failed && waited > vendor::load(&state->timeout_beats);
    show_wait(state, describe(), started_, waited, failed ? LAST_PERIOD : now / BEATS_PER_PERIOD,
              timed_out);
    return !failed && !timed_out;
  }

 private:
  uint32_t started_ = 0;
};

// Polls until `done()`, and gives false if the wait fails first. The inner loop is the fast path.
// `inspect()` runs every few milliseconds, and may fail the job.
template <class Done, class Describe, class Inspect>
ROCSHMEM_INLINE bool spin_until(abi::State* state, Done done, Describe awaited, Inspect inspect) {
  constexpr uint32_t POLLS_PER_INSPECTION = 256 * POLLS_PER_CHECK;
  Watchdog watchdog;
  trace::Wait traced(state);
  for (uint32_t polls = 0;;) {
    ROCSHMEM_NO_UNROLL
    for (uint32_t poll = 0; poll < POLLS_PER_CHECK; ++poll) {
      if (done()) return true;
      traced.note(awaited);
      vendor::relax(polls + poll);
    }
    polls += POLLS_PER_CHECK;
    if (polls % POLLS_PER_INSPECTION == 0) inspect();
    if (!watchdog.check(state, awaited)) return false;
  }
}

template <class Done, class Describe>
ROCSHMEM_INLINE bool spin_until(abi::State* state, Done done, Describe awaited) {
  return spin_until(state, done, awaited, [] {});
}

// A count of polls at which vendor::relax lets other threads of the CPU back end run.
inline constexpr uint32_t POLLS_WORTH_A_YIELD = 256;

// For a test that found nothing: its caller probably polls, so yield as a spin would, and say
// whether the job has failed.
ROCSHMEM_INLINE bool yield_and_check_failed(abi::State* state) {
  vendor::relax(POLLS_WORTH_A_YIELD);
  return has_failed(state, beats());
}

}  // namespace rocshmem::detail
