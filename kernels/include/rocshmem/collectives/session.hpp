// One group's part in one collective: the team's counters, its claim on them, and the barrier.
//
// In the team slot, each channel has its abi::SyncWords, two rounds of packets, and staging bytes.
//
// The counters, `barriers` and `rounds`, serve one call at a time. A group reads them as it begins,
// and advances them as it ends; their sum is the call's turn. In between it enters, by swapping its
// turn plus 1 into the claim word, which starts as 0. If it finds that turn claimed, or a later
// one, two calls overlap and the job fails. A group enters while its first flags or packets are on
// their way, so that the swap costs no time.
//
// In a barrier each member fences, stores a flag into its peers' `arrivals`, and polls its own with
// acquire. A flag is the barrier's number above 24 bits of the call's hash. It only grows and has
// one writer, so nothing is ever reset. Up to SMALL_TEAM members signal all others at once, and
// more use the dissemination algorithm. Members that are not all mapped use node_barrier.hpp.
#pragma once

#include "../ordering.hpp"
#include "apart.hpp"
#include "node_barrier.hpp"
#include "signature.hpp"

namespace rocshmem::detail {

template <class Ctx>
ROCSHMEM_INLINE abi::SyncWords* sync_words(const Ctx& team) {
  return reinterpret_cast<abi::SyncWords*>(team.data.sync);
}

// The packets of the round with that sequence number. Rounds alternate between two buffers.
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

// Whether every member has mapped every other's heap.
template <class Ctx>
ROCSHMEM_INLINE bool is_mapped(const Ctx& team) {
  return !Ctx::has_network || team.data.all_mapped != 0;
}

// Describes a wait for the world's `pe` to the host: the call's signature, and its turn, which
// tells it from a later call with the same signature.
ROCSHMEM_INLINE Awaited awaited_member(const abi::SyncWords* words, Operation operation, int pe) {
  return {operation,
          pe,
          words,
          vendor::load(&words->call),
          vendor::load(&words->barriers) + vendor::load(&words->rounds),
          address_of(words),
          abi::Cmp::Eq,
          words->layout};
}

// Whether a step also enters the call, as the first must, and whether it then announces the
// buffers.
enum class Entry { None, Plain, WithLayout };

template <class Group, class Ctx>
class Session {
 public:
  // Reads the counters, once the group's threads have finished their earlier calls.
  ROCSHMEM_INLINE Session(const Ctx& team, const Signature& signature)
      : team(team), operation(signature.operation), signature_(signature), hash_(signature.hash()) {
    if (is_strict()) hash_layout();
    Group::sync();
    // One load gets `barriers`, `rounds` and `generation`. It may be cached: only this member's
    // groups write the counters, one call after another.
    const Chunk counters = *reinterpret_cast<const Chunk*>(sync_words(team));
    barriers_ = uint64_t{counters.words[1]} << 32 | counters.words[0];
    rounds_ = counters.words[2];
    generation_ = counters.words[3];
    compare_generation(team.data.generation);
  }

  // Notes the call's turn, before its first step moves a counter on. The constructor does not, so
  // that a barrier's fence need not wait for the counters' load.
  ROCSHMEM_INLINE void note_turn() { turn_ = static_cast<uint32_t>(barriers_) + rounds_; }

  ROCSHMEM_INLINE bool is_live() const { return is_live_; }
  // Whether this thread, not its group, has seen the job fail.
  ROCSHMEM_INLINE bool has_failed() const { return failed_; }
  ROCSHMEM_INLINE uint64_t barriers() const { return barriers_; }
  // Those of this call alone.
  ROCSHMEM_INLINE uint32_t own_barriers() const {
    return static_cast<uint32_t>(barriers_ - sync_words(team)->barriers);
  }
  ROCSHMEM_INLINE uint64_t last_barrier() const { return stamp(barriers_); }
  ROCSHMEM_INLINE uint64_t next_barrier() const { return stamp(barriers_ + 1); }

  // Adds the buffers to the hash, so that members whose buffers differ do not accept each other's
  // flags. It precedes the call's first flag, and the call then enters WithLayout.
  ROCSHMEM_INLINE void hash_layout() { hash_ = signature_.hash() + signature_.layout.hash(); }

  // Claims the turn, and says which call this member is in. The last thread does it, since in a
  // small call it has the least else to do.
  ROCSHMEM_INLINE void enter(Entry entry) {
    if (entry == Entry::None || Group::rank() != Group::size() - 1) return;
    abi::SyncWords* words = sync_words(team);
    found_claim_ = vendor::update_among_blocks<abi::AtomicOp::Swap>(&words->claim, turn_ + 1);
    announce(words, signature_, turn_, entry == Entry::WithLayout || is_strict());
  }

  // Fails the job if `enter` has found the turn claimed. It must precede the group's next barrier,
  // since the other threads may wait for ever if another group is in the way.
  ROCSHMEM_INLINE void check_claim() {
    if (__builtin_expect(is_claim_lost(found_claim_, turn_), 0)) {
      report_overlap(team, operation);
      failed_ = true;
    }
    found_claim_ = 0;  // That frees its register, and the turn's.
  }

  // Starts a call that reads or writes its peers' buffers.
  ROCSHMEM_INLINE void enter_with_layout() {
    hash_layout();
    note_turn();
    enter(Entry::WithLayout);
    check_claim();
  }

  // Follows a call's transfers, which leave `rounds` unchanged, so that no register holds it
  // meanwhile.
  ROCSHMEM_INLINE void reload_rounds() { rounds_ = sync_words(team)->rounds; }

  // Counts a barrier that this group has not run: another block has, or packets stand in for it.
  ROCSHMEM_INLINE void count_barrier() { ++barriers_; }

  // Waits for all members, and then sees all that they wrote before. False if the job has failed.
  ROCSHMEM_INLINE bool meet(Entry entry = Entry::None) {
    complete<Group>(team);
    sync_stores<Group>();
    const int first = static_cast<int>(Group::rank());
    // Release for the flags below. It comes before any use of the counters, to hide their load.
    if (first < (is_small(team) ? team.n_pes() : 1)) vendor::fence_acq_rel();
    // A lone barrier has had no use for the constructor's comparison, so this replaces it.
    if (entry == Entry::Plain) compare_generation(vendor::not_before_here(team.data.generation));
    if (!is_live_) return false;
    if (entry != Entry::None) note_turn();
    const uint64_t mark = next_barrier();
    ++barriers_;
    if constexpr (Ctx::has_network) {
      // Apart, only a team that is not all mapped has the network's form.
      if (is_apart<Ctx> || !is_mapped(team)) {
        enter(entry);
        check_claim();
        meet_by_nodes<Group>(*this);
        return !Group::any(failed_);
      }
    }
    uint64_t* arrivals = sync_words(team)->arrivals;
    const int step = static_cast<int>(Group::size());
    if (is_small(team)) {
      // One round of direct stores. A peer is at most one barrier ahead.
      ROCSHMEM_NO_UNROLL
      for (int pe = first; pe < team.n_pes(); pe += step)
        vendor::store(on_peer(team, arrivals + team.my_pe(), pe), mark);
    }
    enter(entry);
    check_claim();
    if (is_small(team)) {
      ROCSHMEM_NO_UNROLL
      for (int pe = first; pe < team.n_pes(); pe += step) await_flag(arrivals + pe, mark, pe);
    } else if (first == 0) {
      // Dissemination: each round doubles the members that this one has heard from.
      for (int distance = 1; distance < team.n_pes(); distance *= 2, ++arrivals) {
        vendor::store(on_peer(team, arrivals, (team.my_pe() + distance) % team.n_pes()), mark);
        await_flag(arrivals, mark, (team.my_pe() + team.n_pes() - distance) % team.n_pes());
        vendor::fence_acq_rel();  // Passes on, with the next flag, what this one has acquired.
      }
    }
    return !Group::any(failed_);
  }

  // Acquire: pairs with the fence before the flag's store. A later barrier's flag, which
  // exceeds `mark | HASH_MASK`, will do with any hash: its writer has then passed this barrier, so
  // the calls agree.
  static ROCSHMEM_INLINE bool is_raised(const uint64_t* flag, uint64_t mark) {
    const uint64_t seen = vendor::load_acquire(flag);
    return either(seen == mark, static_cast<int64_t>(seen - (mark | HASH_MASK)) > 0);
  }

  ROCSHMEM_INLINE void await_flag(const uint64_t* flag, uint64_t mark, int pe) {
    await([&] { return is_raised(flag, mark); }, [&] { return pe; });
    acquire_from_nic(team);
  }

  // One thread polls until `done()`. `missing()` is a member that it waits for. False if the job
  // has failed.
  template <class Done, class Missing>
  ROCSHMEM_INLINE bool await(Done done, Missing missing) {
    return await(state_of(team.data), done, missing);
  }
  template <class Done, class Missing>
  ROCSHMEM_INLINE bool await(abi::State* state, Done done, Missing missing) {
    if (failed_) return false;
    // These lambdas do not capture `this`, which would make g++ keep the whole context in memory.
    const auto awaited = [&team = team, operation = operation, missing] {
      return awaited_member(sync_words(team), operation, world_pe(team.data, missing()));
    };
    const auto compare = [&team = team, operation = operation, found = found_claim_, turn = turn_,
                          missing] {
      if (is_claim_lost(found, turn)) report_overlap(team, operation);
      compare_calls(team, sync_words(team), missing());
    };
    failed_ = !spin_until(state, done, awaited, compare);
    return !failed_;
  }

  // The sequence number for the first of the call's `rounds`, in each of which every member sends
  // to every other. Two buffers suffice: a member that sends in round n has heard from all in round
  // n - 1, so none still reads the buffer of round n - 2.
  ROCSHMEM_INLINE uint32_t first_round(uint32_t rounds) {
    note_turn();
    if (__builtin_expect(rounds_ > LAST_ROUND - rounds, 0)) {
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
    const uint32_t first = rounds_ + 1;
    rounds_ += rounds;
    // The round's number takes the low 17 bits, and the call's hash the rest.
    return first | hash_ / (2 * LAST_ROUND) * (2 * LAST_ROUND);
  }

  // Ends the call. The group has synchronized since it began, and its first thread knows that all
  // members have arrived.
  ROCSHMEM_INLINE Status finish() {
    if (!is_live_) return decline(Outcome::InvalidTeam, 0);
    if (Group::rank() == 0) {
      sync_words(team)->barriers = barriers_;
      sync_words(team)->rounds = rounds_;
    }
    return {Group::any(failed_) ? Outcome::JobFailed : Outcome::Ok};
  }

  // The same, with less to do, for a call that was one `meet` on a live team.
  ROCSHMEM_INLINE void finish_barrier() const {
    if (Group::rank() == 0) sync_words(team)->barriers = barriers_;
    Group::sync();  // Any thread may now pass the team on to another group.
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

  // Whether the claim word, which holds a turn plus 1, showed this turn or a later one. When
  // `rounds` starts again the turn falls by about LAST_ROUND, so a claim over half as far ahead is
  // an old one.
  static ROCSHMEM_INLINE bool is_claim_lost(uint32_t found, uint32_t turn) {
    return found != 0 && found - turn - 1 < LAST_ROUND / 2;
  }
  static ROCSHMEM_INLINE void report_overlap(const Ctx& team, Operation operation) {
    report(state_of(team.data), Problem::AlreadyInCollective, operation, ANY_PE, nullptr, 0, 0);
  }

  ROCSHMEM_INLINE void compare_generation(uint32_t expected) {
    is_live_ = each(generation_ == expected, team.is_valid());
  }

  // Strict mode compares buffers at every size.
  ROCSHMEM_INLINE bool is_strict() const { return strict::COMPILED && strict::is_on(team.data); }

  // A barrier's flag: its number, above the hash's best 24 bits.
  ROCSHMEM_INLINE uint64_t stamp(uint64_t barrier) const {
    return barrier * (HASH_MASK + 1) | hash_ >> 8;
  }

  const Signature signature_;
  uint32_t hash_;
  uint64_t barriers_;
  uint32_t rounds_;
  uint32_t generation_;
  uint32_t turn_ = 0;
  uint32_t found_claim_ = 0;  // Only the thread that enters finds another value.
  bool is_live_;
  bool failed_ = false;
};

}  // namespace rocshmem::detail
