// Small collectives: a round in which every member sends every other some flag-in-data packets.
// It costs no fence, and each member writes only its own destination.
//
// Each member has a round's buffer in its team slot, with an equal row of packets for each sender.
// A sender stores into its row on every member, sealed with the round's sequence number. A receiver
// polls its own buffer until all rows are sealed, and then copies (`gather`) or combines (`fold`)
// them. Every member sends at least one packet to each, so a round also shows that all have
// arrived.
#pragma once

#include "apart.hpp"
#include "arithmetic.hpp"
#include "session.hpp"

namespace rocshmem::detail {

// Whether one round can carry `bytes` between each pair, within `budget` packets. Each packet to a
// peer that is not mapped is a message of its own.
template <class Ctx>
ROCSHMEM_INLINE bool fits_round(const Ctx& team, size_t bytes, size_t budget = abi::ROUND_PACKETS) {
  constexpr size_t MOST_MESSAGES = 2;
  const size_t packets = packets_for(bytes);
  return is_small(team) && packets <= (is_mapped(team) ? budget : MOST_MESSAGES) &&
         packets * team.n_pes() <= budget;
}

// A buffer as one portion of `count` elements for each member, `stride` apart and cut off at
// `total`.
template <class T>
struct Portions {
  T* start;
  unsigned count;
  unsigned stride;
  unsigned total;

  ROCSHMEM_INLINE T* portion(unsigned pe) const {
    return start + size_t{smaller(pe * stride, total)};
  }
  ROCSHMEM_INLINE unsigned length(unsigned pe) const {
    return smaller(count, total - smaller(pe * stride, total));
  }
};

// The same portion for every member.
template <class T>
ROCSHMEM_INLINE Portions<T> whole(T* start, size_t count) {
  return {start, static_cast<unsigned>(count), 0, static_cast<unsigned>(count)};
}

template <class T>
ROCSHMEM_INLINE Portions<T> divided(T* start, size_t count, size_t total) {
  const auto each = static_cast<unsigned>(count);
  return {start, each, each, static_cast<unsigned>(total)};
}

inline constexpr int EVERY_MEMBER = -1;

template <class Group, class Ctx>
class Round {
 public:
  // Enters a call of one or two `rounds`, and sends each member its portion, which is not empty. If
  // a `root` is named, the others send one packet, which only says that they have arrived.
  template <class T>
  ROCSHMEM_INLINE Round(Session<Group, Ctx>& session, Portions<const T> source,
                        int root = EVERY_MEMBER, uint32_t rounds = 1)
      : session_(session),
        sequence_(session.first_round(rounds)),
        packets_(static_cast<unsigned>(packets_for(source.count * sizeof(T)))),
        root_(root) {
    for_each_packet([&](int pe, unsigned index) {
      if (is_sent(session.team.my_pe(), index))
        post(pe, index, Payload<T>::read(source.portion(pe), source.length(pe), index));
    });
    Group::sync();  // The destination may be the source.
    session.enter(Entry::Plain);
  }

  // The call's second round, of as many packets, none of which has been sent.
  ROCSHMEM_INLINE Round second() const {
    Round next = *this;
    ++next.sequence_;
    return next;
  }

  ROCSHMEM_INLINE void post(int pe, unsigned index, uint64_t payload) const {
    const Ctx& team = session_.team;
    // Otherwise a loop over members keeps it, widened, across the network's calls.
    if constexpr (Ctx::has_network) forget(index);
    Packet* own = round_packets(team, sequence_) + size_t{packets_} * team.my_pe();
    post_packet(team, own + index, payload, sequence_, pe);
  }

  // Receives each member's portion, or the root's alone.
  template <class T>
  ROCSHMEM_INLINE void gather(Portions<T> dest) {
    constexpr unsigned BATCH = is_apart<Ctx> && Ctx::has_network ? 1 : 2;
    // In lockstep, a lane that polls for ever would keep the claiming lane from its check. On other
    // GPUs the check follows the polls, which hide the claim's latency.
    if constexpr (vendor::LANES_IN_LOCKSTEP) session_.check_claim();
    const unsigned end = static_cast<unsigned>(session_.team.n_pes()) << shift();
    ROCSHMEM_NO_UNROLL
    for (unsigned first = Group::rank(), misses = 0; first < end;) {
      // Polled together, so that their latencies overlap.
      Chunk seen[BATCH] = {};
      for_batch<BATCH>(first, end, [&](unsigned b, int pe, unsigned index) {
        seen[b] = peek(packet(pe, index));
      });
      int late_pe = -1;
      unsigned late_index = 0;
      for_batch<BATCH>(first, end, [&](unsigned b, int pe, unsigned index) {
        if (!is_sealed(seen[b], sequence_)) {
          late_pe = pe;
          late_index = index;
        } else if (root_ == EVERY_MEMBER || root_ == pe) {
          Payload<T>::write(dest.portion(pe), dest.length(pe), index, unseal(seen[b]));
        }
      });
      if (late_pe < 0) {
        first += BATCH * Group::size();
      } else if (++misses > QUICK_POLLS &&
                 !await_packet(state_of(session_.team.data), late_pe, late_index)) {
        break;
      }
    }
    session_.check_claim();
    Group::sync();  // The first thread ends the call, but has itself received only some packets.
  }

  // Receives all portions, combines those of the first `members` in their order, and gives each
  // packet's result to `take(index, payload)`.
  template <class Arithmetic, class Take>
  ROCSHMEM_INLINE void fold(const Arithmetic& arithmetic, int members, Take take) {
    constexpr int BATCH = !is_apart<Ctx>                                      ? 8
                          : Ctx::has_network || SUM_REGISTERS<Arithmetic> > 8 ? 2
                                                                              : 4;
    const int n_pes = session_.team.n_pes();
    session_.check_claim();
    // A batch loads BATCH rows whatever the team's size, so it may read past the round's buffer
    // into the staging bytes. The limit on the stride keeps it within those, and affects only a
    // team of one, which ignores all rows but the first.
    static_assert(BATCH / 2 * sizeof(Packet) * abi::ROUND_PACKETS <= abi::STAGING_BYTES);
    const unsigned stride = smaller(packets_, abi::ROUND_PACKETS / 2);
    ROCSHMEM_NO_UNROLL
    for (unsigned index = Group::rank(); index < packets_; index += Group::size()) {
      auto sum = arithmetic.identity();
      // One loop both polls and advances, so that no address is kept in registers between polls.
      ROCSHMEM_NO_UNROLL
      for (int first = 0, misses = 0; first < n_pes;) {
        // Polled together, so that their latencies overlap. Those past the last member are ignored.
        Chunk seen[BATCH];
        vendor::load_remote(seen, reinterpret_cast<const Chunk*>(packet(first, index)), stride);
        // The last is tested first, so that no compiler waits for one load before it issues all.
        uint32_t unsealed = 0;
        for (int i = BATCH - 1; i >= 0; --i) {
          const uint32_t counts = i < n_pes - first ? UINT32_MAX : 0;
          unsealed |= ((seen[i].words[1] ^ sequence_) | (seen[i].words[3] ^ sequence_)) & counts;
        }
        if (unsealed == 0) {
          for (int i = 0; i < BATCH; ++i) {
            if (first + i < members)
              arithmetic.merge(sum, arithmetic.widen(low_half(unseal(seen[i]))));
          }
          first += BATCH;
        } else if (++misses > QUICK_POLLS) {
          // It waits for the batch's members in turn, so it comes to the one that is late.
          // Without `opaque`, that wait's addresses are computed ahead of the quick polls.
          abi::State* state = vendor::opaque(state_of(session_.team.data));
          if (!await_packet(state, smaller(first + misses % BATCH, n_pes - 1), index)) return;
        }
      }
      take(index, low_word(arithmetic.narrow(sum, members == 0)));
    }
  }

 private:
  // The polls of a whole batch before a wait counts as long.
  static constexpr int QUICK_POLLS = 16;

  // Visits those of this thread's packets from `first` on that are sent.
  template <unsigned batch, class Visit>
  ROCSHMEM_INLINE void for_batch(unsigned first, unsigned end, Visit visit) const {
    for (unsigned b = 0; b < batch; ++b) {
      const unsigned i = first + b * Group::size();
      const auto pe = static_cast<int>(i >> shift());
      const unsigned index = i & ((1U << shift()) - 1);
      if (each(i < end, index < packets_, is_sent(pe, index))) visit(b, pe, index);
    }
  }

  // A long wait is for one packet at a time, which frees the registers of a batch. False if the job
  // has failed.
  ROCSHMEM_INLINE bool await_packet(abi::State* state, int pe, unsigned index) {
    return session_.await(
        state, [&] { return is_sealed(peek(packet(pe, index)), sequence_); }, [&] { return pe; });
  }

  ROCSHMEM_INLINE bool is_sent(int sender, unsigned index) const {
    return index == 0 || root_ == EVERY_MEMBER || root_ == sender;
  }

  ROCSHMEM_INLINE const Packet* packet(int sender, unsigned index) const {
    return round_packets(session_.team, sequence_) + size_t{sender * packets_ + index};
  }

  // The log2 of a row's packets, rounded up. Threads number the packets `member << shift | index`,
  // which spares a division and gives neighbouring threads neighbouring packets.
  ROCSHMEM_INLINE unsigned shift() const {
    return packets_ == 1 ? 0 : 32 - vendor::leading_zeros(packets_ - 1);
  }

  template <class Visit>
  ROCSHMEM_INLINE void for_each_packet(Visit visit) const {
    const unsigned shift = this->shift();
    const unsigned end = static_cast<unsigned>(session_.team.n_pes()) << shift;
    ROCSHMEM_NO_UNROLL
    for (unsigned i = Group::rank(); i < end; i += Group::size()) {
      const unsigned index = i & ((1U << shift) - 1);
      if (index < packets_) visit(static_cast<int>(i >> shift), index);
    }
  }

  Session<Group, Ctx>& session_;
  uint32_t sequence_;
  const unsigned packets_;  // From each member.
  const int root_;
};

}  // namespace rocshmem::detail
