// One group's part in one collective: the team's counters, its claim on them, and the barrier.
//
// A member's counters serve one call at a time. A group swaps BUSY into the claim word as it
// enters, and stores the counters' sum there as it leaves. It must find the sum of the counters
// that it has read: otherwise another group is in a call, or was in one a moment ago, and the job
// fails. The group sends its first flags or packets before it looks, so that the swap costs no
// time.
#pragma once

#include "../ordering.hpp"
#include "signature.hpp"

namespace rocshmem::detail {

template <class Ctx>
ROCSHMEM_INLINE abi::SyncWords* sync_words(const Ctx& team) {
  return reinterpret_cast<abi::SyncWords*>(team.data.sync);
}

// Room for one of two alternating rounds.
template <class Ctx>
ROCSHMEM_INLINE Packet* round_packets(const Ctx& team, uint32_t sequence) {
  return reinterpret_cast<Packet*>(sync_words(team) + 1) +
         size_t{sequence % 2} * abi::ROUND_PACKETS;
}

// Free for any use between a collective's start and its last barrier.
template <class Ctx>
ROCSHMEM_INLINE char* staging(const Ctx& team) {
  return reinterpret_cast<char*>(round_packets(team, 1) + abi::ROUND_PACKETS);
}

template <class Ctx>
ROCSHMEM_INLINE bool is_small(const Ctx& team) {
  return team.n_pes() <= static_cast<int>(abi::SMALL_TEAM);
}

template <class Ctx>
ROCSHMEM_INLINE bool is_mapped(const Ctx& team) {
  return !Ctx::has_network || team.data.all_mapped != 0;
}

// The host is given the call, and the counters, which tell it from a like one of a later turn.
template <class Ctx>
ROCSHMEM_INLINE Awaited awaited_member(const Ctx& team, Operation operation, int pe) {
  const abi::SyncWords* words = sync_words(team);
  return {operation,
          world_pe(team.data, pe),
          words,
          vendor::load(&words->call),
          vendor::load(&words->barriers) + vendor::load(&words->rounds),
          team.data.sync,
          abi::Cmp::Eq,
          words->layout};
}

template <class Group, class Ctx>
class Session {
 public:
  // The first barrier lets the group's earlier calls and stores finish.
  ROCSHMEM_INLINE Session(const Ctx& team, const Signature& signature)
      : team(team), operation(signature.operation), hash_(signature.hash()) {
    Group::sync();
    // A cached load will do: only this member's groups write them, one call after another.
    const Chunk counters = *reinterpret_cast<const Chunk*>(sync_words(team));
    barriers_ = uint64_t{counters.words[1]} << 32 | counters.words[0];
    rounds_ = counters.words[2];
    is_live_ = each(counters.words[3] == team.data.generation, team.is_valid());
  }

  ROCSHMEM_INLINE bool is_live() const { return is_live_; }
  ROCSHMEM_INLINE uint64_t next_barrier() const { return stamp(barriers_ + 1); }

  // Claims the team, and says which call this member is in.
  ROCSHMEM_INLINE void enter(const Signature& signature) {
    if (!keeps_claim()) return;
    found_claim_ = vendor::update<abi::AtomicOp::Swap>(&sync_words(team)->claim, BUSY);
    due_claim_ = free_claim();
    announce(sync_words(team), signature, turn());
  }

  // Looks at what `enter` has found. It comes before the call's first wait, which may never end if
  // another group is in the way.
  ROCSHMEM_INLINE void check_claim() {
    if (__builtin_expect(found_claim_ != due_claim_, 0)) {
      report(state_of(team.data), Problem::AlreadyInCollective, operation, ANY_PE, nullptr, 0, 0);
      failed_ = true;
    }
    found_claim_ = due_claim_ = 0;
  }

  // Gives up the claim. All threads are done with the team, and have synchronized since.
  ROCSHMEM_INLINE void leave() const {
    if (keeps_claim()) vendor::store(&sync_words(team)->claim, free_claim());
    Group::sync();  // Any thread may now tell another group that the team is free.
  }

  // Waits for all members, and then sees all that they wrote before. False if the job has failed.
  // A call that starts with it passes its signature, and enters once the counters have arrived.
  ROCSHMEM_INLINE bool meet(const Signature* entering = nullptr) {
    complete<Group>(team);
    pool_stores<Group>();
    const int first = static_cast<int>(Group::rank());
    // Release for the flags below. It comes before any use of the counters, to hide their load.
    if (first < (is_small(team) ? team.n_pes() : 1)) vendor::fence_acq_rel();
    if (!is_live_) return false;
    const uint64_t mark = next_barrier();
    if (entering != nullptr) enter(*entering);
    ++barriers_;
    uint64_t* arrivals = sync_words(team)->arrivals;
    const int step = static_cast<int>(Group::size());
    if (is_small(team)) {
      // One round of direct stores. A peer is at most one barrier ahead.
      ROCSHMEM_NO_UNROLL
      for (int pe = first; pe < team.n_pes(); pe += step)
        put_word(team, arrivals + team.my_pe(), mark, pe);
    }
    check_claim();
    if (is_small(team)) {
      ROCSHMEM_NO_UNROLL
      for (int pe = first; pe < team.n_pes(); pe += step) await_flag(arrivals + pe, mark, pe);
    } else if (first == 0) {
      // Dissemination: each round doubles the members that this one has heard from.
      for (int distance = 1; distance < team.n_pes(); distance *= 2, ++arrivals) {
        put_word(team, arrivals, mark, (team.my_pe() + distance) % team.n_pes());
        await_flag(arrivals, mark, (team.my_pe() + team.n_pes() - distance) % team.n_pes());
        vendor::fence_acq_rel();  // Passes on, with the next flag, what this one has acquired.
      }
    }
    // The barrier above follows every thread's load of the counter.
    if (first == 0) vendor::store(&sync_words(team)->barriers, barriers_);
    return !Group::any(failed_);
  }

  // Acquire: pairs with the fence before `pe` stored the flag. A later barrier's flag will do,
  // since `pe` has then found this one's calls equal.
  ROCSHMEM_INLINE void await_flag(const uint64_t* flag, uint64_t mark, int pe) {
    const auto is_raised = [&] {
      const uint64_t seen = vendor::load_acquire(flag);
      return either(seen == mark, static_cast<int64_t>(seen - (mark | HASH_MASK)) > 0);
    };
    await(is_raised, [&] { return pe; });
    acquire_from_nic(team);
  }

  // One thread polls until `done()`. `missing()` is a member that it waits for. False if the job
  // has failed.
  template <class Done, class Missing>
  ROCSHMEM_INLINE bool await(Done done, Missing missing) {
    if (failed_) return false;
    // They do not capture `this`, which would make g++ keep the whole context in memory.
    const auto awaited = [&team = team, operation = operation, missing] {
      return awaited_member(team, operation, missing());
    };
    const auto compare = [&team = team, missing] {
      compare_calls(team, sync_words(team), missing());
    };
    failed_ = !spin_until(state_of(team.data), done, awaited, compare);
    return !failed_;
  }

  // The sequence number for a round in which every member sends to every other. A member that
  // starts a round has heard from all in the last, so none still reads the one before.
  ROCSHMEM_INLINE uint32_t next_round() {
    if (__builtin_expect(rounds_ == LAST_ROUND, 0)) {
      // Packets may lie untouched for any time, so they are wiped before a number is used again.
      ROCSHMEM_NO_UNROLL
      for (bool wiped = false; meet() && !wiped; wiped = true) {
        auto* packets = reinterpret_cast<Chunk*>(round_packets(team, 0));
        for (unsigned i = Group::rank(); i < 2 * abi::ROUND_PACKETS; i += Group::size()) {
          vendor::store_remote(packets + i, Chunk{});
        }
      }
      rounds_ = 0;
    }
    return ++rounds_ | hash_ / (2 * LAST_ROUND) * (2 * LAST_ROUND);
  }

  // Ends the call. The group has synchronized since it began, or has sent no round.
  ROCSHMEM_INLINE Status finish() {
    if (!is_live_) return decline(Outcome::InvalidTeam, 0);
    if (Group::rank() == 0) sync_words(team)->rounds = rounds_;
    const bool has_failed = Group::any(failed_);
    leave();
    return {has_failed ? Outcome::JobFailed : Outcome::Ok};
  }

  // Ends a call that every member refuses.
  ROCSHMEM_INLINE Status decline(Outcome outcome, int detail) const {
    if (Group::rank() == 0) detail::decline(state_of(team.data), outcome, detail);
    Group::sync();
    return {outcome};
  }

  const Ctx& team;
  const Operation operation;

 private:
  static constexpr uint32_t LAST_ROUND = 1 << 16;
  static constexpr uint64_t HASH_MASK = (1 << 24) - 1;
  static constexpr uint32_t BUSY = 1;

  // The last thread does, since in a small call it has the least else to do.
  static ROCSHMEM_INLINE bool keeps_claim() { return Group::rank() == Group::size() - 1; }

  // Every call moves the counters on.
  ROCSHMEM_INLINE uint32_t turn() const { return static_cast<uint32_t>(barriers_) + rounds_; }
  ROCSHMEM_INLINE uint32_t free_claim() const { return 2 * turn(); }

  ROCSHMEM_INLINE uint64_t stamp(uint64_t barrier) const {
    return barrier * (HASH_MASK + 1) | hash_ >> 8;
  }

  const uint32_t hash_;
  uint64_t barriers_;
  uint32_t rounds_;
  uint32_t found_claim_ = 0;
  uint32_t due_claim_ = 0;
  bool is_live_;
  bool failed_ = false;  // This thread's.
};

}  // namespace rocshmem::detail
