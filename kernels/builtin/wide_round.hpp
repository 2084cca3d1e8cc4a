// A sum of float_sum.hpp that fits an inbox is one or two wide rounds, with no fence or barrier.
// Its buffers need not be symmetric, since each member stores into the others' inboxes:
//
//   one round    all of its data, which every member then sums
//   two rounds   each member's slice, and then the sum of its own
//   a scatter    the first of those two
//
// A round counts as a barrier, whose number picks one of three inboxes. A member sends to the same
// one again only after a round in between that the receiver has joined in a later kernel than the
// one that zeroed it. The first inbox's headers get the call's number and hash.
//
// A block waits only for the same block of the other members, whose grids are alike. The host keeps
// those small, so that they leave room for the kernels that a late member needs in order to arrive.
//
// Such a call's time is mostly that of one thread's instructions. So a block's workers only move
// data, and one more wave, its clerk, does all else meanwhile.
#pragma once

#include "float_sum.hpp"
#include "inbox.hpp"

namespace rocshmem::detail {

// On the CPU a block's one thread is both.
ROCSHMEM_INLINE unsigned workers() {
  return vendor::THREADS_TAKE_TURNS ? 1 : blockDim.x - abi::CLERK_THREADS;
}
ROCSHMEM_INLINE bool is_worker() { return threadIdx.x < workers(); }
ROCSHMEM_INLINE bool is_clerk() {
  return vendor::THREADS_TAKE_TURNS || threadIdx.x - workers() < Wave::width();
}

template <class Ctx>
ROCSHMEM_INLINE bool has_second_round(const FloatSum<Ctx>& plan, const abi::WideRounds& rounds) {
  return each(rounds.stride != 0, !plan.scatters());
}

// What a clerk tells its workers, for each of the two rounds.
struct Addresses {
  // This PE's inbox.
  char* own[2];
  // Its row in each member's. Null for itself, and past the last member.
  char* rows[2][abi::SMALL_TEAM];
  bool is_live;

  static ROCSHMEM_INLINE Addresses& of_block() {
    __shared__ Addresses addresses;
    return addresses;
  }
};

template <class Ctx>
class Clerk {
 public:
  ROCSHMEM_INLINE Clerk(const FloatSum<Ctx>& plan, const abi::WideRounds& rounds)
      : team_(plan.team), rounds_(rounds), session_(plan.team, plan.signature()), poller_{team_} {}

  ROCSHMEM_INLINE void find_addresses() const {
    Addresses& found = Addresses::of_block();
    share_out<Wave>(2 * abi::SMALL_TEAM, [&](unsigned i) {
      const unsigned round = i % 2;
      const auto pe = static_cast<int>(i / 2);
      char* row = inbox(round) + (abi::INBOX_HEADER_BYTES + team_.my_pe() * rounds_.row_bytes);
      const bool is_other = each(pe < team_.n_pes(), pe != team_.my_pe());
      found.rows[round][pe] = is_other ? on_peer(team_, row, pe) : nullptr;
      if (pe == 0) found.own[round] = inbox(round);
      if (i == 0) found.is_live = session_.is_live();
    });
  }

  ROCSHMEM_INLINE void refuse() {
    if (blockIdx.x == 0) session_.finish();
  }

  // Agrees on the call with the other members, and counts its rounds.
  ROCSHMEM_INLINE void keep_books(bool has_second_round) {
    if (blockIdx.x == 0) enter();
    // Counts this block among those that have read the counters. The last may advance them.
    uint32_t* finished = &sync_words(team_)->finished;
    const uint32_t earlier_blocks =
        Wave::rank() == 0 ? vendor::update_among_blocks<AtomicOp::Add>(finished, 1U) : UINT32_MAX;
    session_.check_claim();
    // Members whose calls differ wait here, until the job fails.
    share_out<Wave>(team_.n_pes(), [&](unsigned pe) {
      poller_.await(header(pe), static_cast<int>(pe),
                    [&](uint64_t seen) { return seen == session_.next_barrier(); });
    });
    if (!Wave::any(earlier_blocks == gridDim.x - 1)) return;
    if (Wave::rank() == 0) vendor::store(finished, 0U);
    session_.count_barrier();
    if (has_second_round) session_.count_barrier();
    session_.finish();
  }

 private:
  ROCSHMEM_INLINE void enter() {
    share_out<Wave>(team_.n_pes(), [&](unsigned pe) {
      vendor::store(on_peer(team_, header(team_.my_pe()), static_cast<int>(pe)),
                    session_.next_barrier());
    });
    session_.note_turn();
    session_.enter(Entry::Plain);
  }

  ROCSHMEM_INLINE char* inbox(unsigned round) const {
    const auto index = static_cast<unsigned>((session_.barriers() + round) % abi::INBOXES);
    return reinterpret_cast<char*>(rounds_.inboxes) + size_t{index} * rounds_.inbox_bytes;
  }
  static ROCSHMEM_INLINE uint64_t* header(unsigned pe) {
    return reinterpret_cast<uint64_t*>(Addresses::of_block().own[0]) + pe;
  }

  const Ctx& team_;
  const abi::WideRounds& rounds_;
  Session<Wave, Ctx> session_;
  Poller<Ctx> poller_;
};

// Two ways to reach the chunk at an offset of a buffer, which may lie past its `bytes`. This one is
// for buffers of whole, aligned chunks, and has no branch between a batch's loads.
struct ByChunks {
  static ROCSHMEM_INLINE Chunk read(const char* buffer, unsigned bytes, unsigned offset) {
    return WholeChunk{}.load(buffer + (offset < bytes ? offset : 0));
  }
  static ROCSHMEM_INLINE void write(char* buffer, unsigned bytes, unsigned offset, Chunk chunk) {
    if (offset < bytes) *reinterpret_cast<Chunk*>(buffer + offset) = chunk;
  }
};

struct ByUnits {
  using Units = Payload<uint16_t>;

  static ROCSHMEM_INLINE Chunk read(const char* buffer, unsigned bytes, unsigned offset) {
    const auto* units = reinterpret_cast<const uint16_t*>(buffer);
    return bit_cast<Chunk>(Packet{{Units::read(units, bytes / 2, offset / 8),
                                   Units::read(units, bytes / 2, offset / 8 + 1)}});
  }
  static ROCSHMEM_INLINE void write(char* buffer, unsigned bytes, unsigned offset, Chunk chunk) {
    for (unsigned i = 0; i < 2; ++i)
      Units::write(reinterpret_cast<uint16_t*>(buffer), bytes / 2, offset / 8 + i,
                   bit_cast<Packet>(chunk).words[i]);
  }
};

// Its divisions would stand in a sum's way.
template <class T>
ROCSHMEM_OUT_OF_LINE Chunk average(typename Arithmetic<T>::Sums sums, int members) {
  return Arithmetic<T>{ReduceOp::Average, members}.narrow(sums, false);
}

template <class Ctx, class Access>
class Worker {
 public:
  using Batch = Chunk[MEMBER_BATCH];

  ROCSHMEM_INLINE Worker(const FloatSum<Ctx>& plan, const abi::WideRounds& rounds)
      : plan_(plan), rounds_(rounds), poller_{plan.team} {}

  // This thread's first place in a row.
  static ROCSHMEM_INLINE unsigned start() {
    return (blockIdx.x * workers() + threadIdx.x) * unsigned{sizeof(Chunk)};
  }

  // What goes to that place of each member's row, from `first` on.
  ROCSHMEM_INLINE void read_batch(Batch& chunks, int first, unsigned at) const {
    for (int i = 0; i < MEMBER_BATCH; ++i) chunks[i] = read(first + i, at);
  }

  // `chunks` has its first batch.
  ROCSHMEM_INLINE void send(Batch& chunks) const {
    int first = 0;
    ROCSHMEM_NO_UNROLL
    for (unsigned at = start(); at < rounds_.row_bytes;) {
      post(0, first, at, [&](int i) { return encode(chunks[i]); });
      first += MEMBER_BATCH;
      if (first >= members()) first = 0, at += step();
      if (at < rounds_.row_bytes) read_batch(chunks, first, at);
    }
  }

  ROCSHMEM_INLINE void complete() {
    switch (plan_.arithmetic.type) {
      case abi::ElementType::F16: sum<Half>(); break;
      case abi::ElementType::BF16: sum<BFloat16>(); break;
      default: sum<float>();
    }
    if (!has_second_round(plan_, rounds_)) return;
    for_places([&](unsigned at) {
      receive(1, at, [&](int pe, const Chunk& chunk) {
        if (pe != me()) write(pe, at, chunk);
      });
    });
  }

 private:
  ROCSHMEM_INLINE int me() const { return plan_.team.my_pe(); }
  ROCSHMEM_INLINE int members() const { return plan_.team.n_pes(); }
  static ROCSHMEM_INLINE unsigned step() { return gridDim.x * workers() * unsigned{sizeof(Chunk)}; }

  template <class Visit>
  ROCSHMEM_INLINE void for_places(Visit visit) const {
    ROCSHMEM_NO_UNROLL
    for (unsigned at = start(); at < rounds_.row_bytes; at += step()) visit(at);
  }

  // These take a place in `pe`'s slice.
  ROCSHMEM_INLINE Chunk read(int pe, unsigned at) const {
    return Access::read(plan_.source, plan_.count * (plan_.scatters() ? members() : 1),
                        pe * rounds_.stride + at);
  }
  ROCSHMEM_INLINE void write(int pe, unsigned at, const Chunk& encoded) const {
    Access::write(plan_.dest, plan_.count, pe * rounds_.stride + at, decode(encoded));
  }

  // Sends `encoded(i)` to each other member of the batch.
  template <class Encoded>
  static ROCSHMEM_INLINE void post(int round, int first, unsigned at, Encoded encoded) {
    char* rows[MEMBER_BATCH];
    for (int i = 0; i < MEMBER_BATCH; ++i) rows[i] = Addresses::of_block().rows[round][first + i];
    for (int i = 0; i < MEMBER_BATCH; ++i) {
      if (rows[i] != nullptr) WholeChunk{}.store(rows[i] + at, encoded(i));
    }
  }

  // Calls `take(pe, chunk)` for all members in their order, with what the others have sent to that
  // place. This PE's chunk means nothing.
  template <class Take>
  ROCSHMEM_INLINE void receive(int round, unsigned at, Take take) {
    char* place = Addresses::of_block().own[round] + (abi::INBOX_HEADER_BYTES + at);
    const auto from = [&](int pe) {
      return place + size_t{rounds_.row_bytes} * static_cast<unsigned>(pe);
    };
    const auto is_other = [&](int pe) { return each(pe < members(), pe != me()); };
    ROCSHMEM_NO_UNROLL
    for (int first = 0; first < members(); first += MEMBER_BATCH) {
      Batch seen;
      for (Chunk& chunk : seen) chunk = encode({});
      ROCSHMEM_NO_UNROLL
      for (uint32_t polls = 0;; ++polls) {
        for (int i = 0; i < MEMBER_BATCH; ++i) {
          if (is_other(first + i)) seen[i] = WholeChunk{}.load(from(first + i));
        }
        int late = -1;
        for (int i = 0; i < MEMBER_BATCH; ++i) late = has_arrived(seen[i]) ? late : first + i;
        // Either word may be the one that never comes.
        if (late < 0 || !poller_.goes_on(polls, from(late) + polls % 2 * sizeof(uint64_t), 0, late))
          break;
      }
      for_batch(plan_.team, first, [&](int i, int pe) { take(pe, seen[i]); });
      for (int i = 0; i < MEMBER_BATCH; ++i) {
        if (is_other(first + i)) WholeChunk{}.store(from(first + i), {});
      }
    }
  }

  // A thread has read each place of the source before it writes that of the destination, so they
  // may be the same.
  template <class T>
  ROCSHMEM_INLINE void sum() {
    const Arithmetic<T> arithmetic{ReduceOp::Sum};
    for_places([&](unsigned at) {
      Chunk own = read(me(), at);
      auto sums = arithmetic.identity();
      receive(0, at, [&](int pe, const Chunk& chunk) {
        // Otherwise the first poll would wait for that load.
        for (uint32_t& word : own.words) word = vendor::opaque(word);
        // Own data are encoded too, so that all members add the same NaNs.
        arithmetic.merge(sums, arithmetic.widen(decode(pe == me() ? encode(own) : chunk)));
      });
      const bool is_sum = plan_.arithmetic.op == ReduceOp::Sum;
      const Chunk result =
          encode(is_sum ? arithmetic.narrow(sums, false) : average<T>(sums, members()));
      ROCSHMEM_NO_UNROLL
      for (int first = 0; has_second_round(plan_, rounds_) && first < members();
           first += MEMBER_BATCH) {
        post(1, first, at, [&](int /*i*/) { return result; });
      }
      write(plan_.scatters() ? 0 : me(), at, result);
    });
  }

  const FloatSum<Ctx>& plan_;
  const abi::WideRounds& rounds_;
  Poller<Ctx> poller_;
};

template <class Access, class Ctx>
ROCSHMEM_INLINE void run_wide_rounds(const FloatSum<Ctx>& plan, const abi::WideRounds& rounds) {
  Worker<Ctx, Access> worker(plan, rounds);
  // These loads overlap with the clerk's of the counters.
  Chunk chunks[MEMBER_BATCH] = {};
  if (is_worker()) worker.read_batch(chunks, 0, worker.start());
  Clerk<Ctx> clerk(plan, rounds);
  if (is_clerk()) clerk.find_addresses();
  Block::sync();
  if (!Addresses::of_block().is_live) {
    if (is_clerk()) clerk.refuse();
    return;
  }
  if (is_worker()) worker.send(chunks);
  if (is_clerk()) clerk.keep_books(has_second_round(plan, rounds));
  if (is_worker()) {
    worker.complete();
    vendor::finish_remote_stores();
  }
}

}  // namespace rocshmem::detail
