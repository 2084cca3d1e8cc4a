// What a flag says about the data before it.
#include "common.hpp"

// How a writer publishes a round's data.
enum class Handoff : uint32_t {
  PutSignalSet,
  PutSignalAdd,
  PutSignalNbi,
  SignalSet,
  SignalAdd,
  Fence,
  FencePe,
  Quiet,
  QuietPe,
  ReleaseAtomic,
};

// Each pair of blocks has a lane: a writer, and a reader on a later PE. Flags have lines of their
// own, so that they can overtake the data.
struct Lane {
  uint64_t data[2047];
  uint64_t traffic;
  uint64_t source[2048];
  uint64_t ready[32];
  uint64_t taken[32];
};

struct Plan {
  Handoff handoff;
  // The data always goes to the next PE. With 2, the PE after that gets the flag, and reads it.
  int hops;
  uint32_t words;
  uint32_t rounds;
  // Atomics on the data's last line, which hold up the stores to it.
  uint32_t traffic;
};

template <class Group>
ROCSHMEM_INLINE void publish(const Context<>& ctx, Plan plan, Lane* lane, uint64_t round) {
  const int holder = ring(ctx, 1);
  const int reader = ring(ctx, plan.hops);
  const Handoff handoff = plan.handoff;
  const bool has_payload = handoff <= Handoff::PutSignalNbi;
  uint64_t* data = lane->data + (2047 - plan.words);
  for (uint32_t i = 0; i < plan.traffic; ++i) atomic_inc(ctx, &lane->traffic, holder);
  // Backwards, so that a put reads what other threads of the group wrote.
  for (uint32_t left = Group::rank(); left < plan.words; left += Group::size()) {
    const uint32_t i = has_payload ? plan.words - 1 - left : left;
    const uint64_t value = stamp(ctx.my_pe(), holder, round, i);
    if (has_payload) {
      lane->source[i] = value;
    } else {
      p(ctx, data + i, value, holder);
    }
  }

  if (handoff == Handoff::PutSignalNbi) {
    put_signal_nbi<Group>(ctx, data, lane->source, plan.words, lane->ready, round, SignalOp::Set,
                          holder);
    return quiet<Group>(ctx);
  }
  if (has_payload) {
    const bool adds = handoff == Handoff::PutSignalAdd;
    return put_signal<Group>(ctx, data, lane->source, plan.words, lane->ready, adds ? 1 : round,
                             adds ? SignalOp::Add : SignalOp::Set, holder);
  }
  switch (handoff) {
    case Handoff::Fence: fence<Group>(ctx); break;
    case Handoff::FencePe: fence<Group>(ctx, holder); break;
    case Handoff::Quiet: quiet<Group>(ctx); break;
    case Handoff::QuietPe: quiet<Group>(ctx, holder); break;
    default: Group::sync();
  }
  if (Group::rank() != 0) return;
  switch (handoff) {
    case Handoff::SignalSet: return signal_set(ctx, lane->ready, round, reader);
    case Handoff::SignalAdd: return signal_add(ctx, lane->ready, 1, reader);
    case Handoff::ReleaseAtomic: return atomic_inc(ctx, lane->ready, reader, Order::Release);
    default: return p(ctx, lane->ready, round, reader);
  }
}

template <class Group>
ROCSHMEM_INLINE bool await_round(const Context<>& ctx, Verdict* verdict, Plan plan, Lane* lane,
                                 uint64_t round) {
  if (plan.handoff == Handoff::ReleaseAtomic || plan.handoff == Handoff::SignalSet) {
    // Only the fetch may acquire. The test of a word that stays 0 lets the CPU back end switch.
    const auto fetch = [&] {
      return plan.handoff == Handoff::SignalSet
                 ? signal_fetch(ctx, lane->ready)
                 : atomic_fetch_or(ctx, lane->ready, 0, ctx.my_pe(), Order::Acquire);
    };
    for (uint32_t polls = 1; Group::rank() == 0 && fetch() != round; ++polls) {
      if (polls % 16 == 0 && test(ctx, lane->ready + 1, Cmp::Ne, 0)) break;
    }
    return !Group::any(job_failed(ctx));
  }
  if (plan.handoff > Handoff::SignalAdd) return wait_until<Group>(ctx, lane->ready, Cmp::Eq, round);
  const Waited<uint64_t> signal = signal_wait_until<Group>(ctx, lane->ready, Cmp::Gt, round - 1);
  CHECK_EQUAL(signal.value, round);
  return signal.ok;
}

template <class Group>
ROCSHMEM_INLINE void hand_off(const Context<>& ctx, Verdict* verdict, Plan plan, Lane* lane) {
  const int writer = ring(ctx, -plan.hops);
  const int holder = ring(ctx, 1 - plan.hops);
  const uint64_t* data = lane->data + (2047 - plan.words);
  for (uint64_t round = 1; round <= plan.rounds; ++round) {
    if (blockIdx.x % 2 == 0) {
      publish<Group>(ctx, plan, lane, round);
      if (!wait_until<Group>(ctx, lane->taken, Cmp::Eq, round)) return;
      continue;
    }
    for (uint32_t i = Group::rank(); i < plan.words; i += Group::size()) cache(verdict, data + i);
    if (!await_round<Group>(ctx, verdict, plan, lane, round)) return;
    // The last words are the likeliest to be late. Local ones are read with plain loads.
    for (uint32_t left = Group::rank(); left < plan.words; left += Group::size()) {
      const uint32_t i = plan.words - 1 - left;
      CHECK_EQUAL(plan.hops == 1 ? data[i] : g(ctx, data + i, holder),
                  stamp(writer, holder, round, i));
    }
    Group::sync();
    if (Group::rank() == 0) signal_set(ctx, lane->taken, round, writer);
  }
}

extern "C" {

__global__ void handoffs(TEST_PARAMETERS, Scope scope, Plan plan, Lane* lanes) {
  AT_SCOPE(scope, hand_off, ctx, verdict, plan, lanes + blockIdx.x / 2);
}

// PEs 0 and 1 each store to a word and then read the other's. They meet before each round, by
// stores alone, since a fence there would drain what the round is meant to leave in flight.
__global__ void store_then_load(TEST_PARAMETERS, uint32_t by_quiet, uint64_t* words,
                                uint64_t* arrived, uint64_t* seen, uint64_t rounds) {
  const int me = ctx.my_pe();
  uint64_t* mine = words + (me == 0 ? 0 : 32);
  const uint64_t* theirs = words + (me == 0 ? 32 : 0);
  for (uint64_t round = 1; round <= rounds; ++round) {
    p(ctx, arrived, round, 1 - me);
    if (!wait_until(ctx, arrived, Cmp::Ge, round)) return;
    if (by_quiet != 0) {
      p(ctx, mine, round, 0);
      quiet(ctx);
      seen[round - 1] = g(ctx, theirs, 0);
    } else {
      atomic_set(ctx, mine, round, 0, Order::SeqCst);
      seen[round - 1] = atomic_fetch(ctx, theirs, 0, Order::SeqCst);
    }
  }
}

// Each thread sends every PE one word and one empty payload, on one signal.
__global__ void signal_everyone(TEST_PARAMETERS, uint64_t* slots, size_t first, uint64_t* signal) {
  const size_t slot = first + Place<Thread>::in_grid();
  for (int pe = 0; pe < ctx.n_pes(); ++pe) {
    const uint64_t value = stamp(ctx.my_pe(), pe, 0, slot);
    put_signal(ctx, slots + slot, &value, 1, signal, 1, SignalOp::Add, pe);
    put_signal(ctx, static_cast<char*>(nullptr), nullptr, 0, signal, 2, SignalOp::Add, pe);
  }
}

}  // extern "C"
