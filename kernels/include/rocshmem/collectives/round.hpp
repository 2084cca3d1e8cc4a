// Small collectives: a round in which every member sends every other some flag-in-data packets.
// It costs no fence, and each member writes only its own destination.
#pragma once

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

// A buffer as one piece of `count` elements for each member, `stride` apart and cut off at `total`.
template <class T>
struct Pieces {
  T* start;
  unsigned count;
  unsigned stride;
  unsigned total;

  ROCSHMEM_INLINE T* piece(unsigned pe) const {
    return start + size_t{smaller(pe * stride, total)};
  }
  ROCSHMEM_INLINE unsigned length(unsigned pe) const {
    return smaller(count, total - smaller(pe * stride, total));
  }
};

// The same piece for every member.
template <class T>
ROCSHMEM_INLINE Pieces<T> whole(T* start, size_t count) {
  return {start, static_cast<unsigned>(count), 0, static_cast<unsigned>(count)};
}

template <class T>
ROCSHMEM_INLINE Pieces<T> divided(T* start, size_t count, size_t total) {
  const auto each = static_cast<unsigned>(count);
  return {start, each, each, static_cast<unsigned>(total)};
}

inline constexpr int EVERY_MEMBER = -1;

template <class Group, class Ctx>
class Round {
 public:
  // Sends each member its piece, which is not empty. If a `root` is named, the others send one
  // packet, which only says that they are here.
  template <class T>
  ROCSHMEM_INLINE Round(Session<Group, Ctx>& session, Pieces<const T> source,
                        int root = EVERY_MEMBER)
      : session_(session),
        sequence_(session.next_round()),
        packets_(static_cast<unsigned>(packets_for(source.count * sizeof(T)))),
        root_(root) {
    const Ctx& team = session.team;
    Packet* own = round_packets(team, sequence_) + size_t{packets_} * team.my_pe();
    for_each_packet([&](int pe, unsigned index) {
      if (!is_sent(team.my_pe(), index)) return;
      post_packet(team, own + index, Payload<T>::read(source.piece(pe), source.length(pe), index),
                  sequence_, pe);
    });
    Group::sync();  // The destination may be the source.
    session.check_claim();
  }

  // Receives each member's piece, or the root's alone.
  template <class T>
  ROCSHMEM_INLINE void gather(Pieces<T> dest) {
    for_each_packet([&](int pe, unsigned index) {
      if (!is_sent(pe, index)) return;
      Chunk seen{};
      session_.await([&] { return is_sealed(seen = peek(packet(pe, index)), sequence_); },
                     [&] { return pe; });
      if (root_ == EVERY_MEMBER || root_ == pe)
        Payload<T>::write(dest.piece(pe), dest.length(pe), index, unseal(seen));
    });
  }

  // Receives all pieces, and combines those of the first `members` in their order.
  template <class T, class Arithmetic>
  ROCSHMEM_INLINE void fold(T* dest, size_t count, const Arithmetic& arithmetic, int members) {
    constexpr int BATCH = 8;
    constexpr int QUICK_POLLS = 16;
    const int n_pes = session_.team.n_pes();
    // A batch may read past its round. With two members or more, it stays in the team's memory.
    static_assert((BATCH / 2 - 1) * sizeof(Packet) * abi::ROUND_PACKETS <= abi::STAGING_BYTES);
    const unsigned stride = n_pes == 1 ? 0 : packets_;
    ROCSHMEM_NO_UNROLL
    for (unsigned index = Group::rank(); index < packets_; index += Group::size()) {
      auto sum = arithmetic.identity();
      // One loop both polls and advances, so that no address is kept in registers between polls.
      ROCSHMEM_NO_UNROLL
      for (int first = 0, misses = 0; first < n_pes;) {
        // Polled together, so that their latencies overlap. Those past the last member are ignored.
        Chunk seen[BATCH];
        vendor::load_remote(seen, reinterpret_cast<const Chunk*>(packet(first, index)), stride);
        // The last is looked at first, so that no compiler waits for one before it asks for all.
        unsigned missing = 0;
        for (int i = BATCH - 1; i >= 0; --i)
          missing = missing * 2 + (is_sealed(seen[i], sequence_) ? 0 : 1);
        if (missing % (1U << (n_pes - first)) == 0) {
          for (int i = 0; i < BATCH; ++i) {
            if (first + i < members)
              arithmetic.merge(sum, arithmetic.widen(low_half(unseal(seen[i]))));
          }
          first += BATCH;
        } else if (++misses > QUICK_POLLS) {
          // A long wait is for one packet at a time, which frees the registers of `seen`.
          const int pe = smaller(first + misses % BATCH, n_pes - 1);
          if (!session_.await([&] { return is_sealed(peek(packet(pe, index)), sequence_); },
                              [&] { return pe; }))
            return;
        }
      }
      Payload<T>::write(dest, count, index, low_word(arithmetic.narrow(sum, members == 0)));
    }
  }

 private:
  ROCSHMEM_INLINE bool is_sent(int sender, unsigned index) const {
    return index == 0 || root_ == EVERY_MEMBER || root_ == sender;
  }

  ROCSHMEM_INLINE const Packet* packet(int sender, unsigned index) const {
    return round_packets(session_.team, sequence_) + size_t{sender * packets_ + index};
  }

  // Neighbouring threads take neighbouring packets. A power of two spares a division.
  template <class Visit>
  ROCSHMEM_INLINE void for_each_packet(Visit visit) const {
    const unsigned shift = packets_ == 1 ? 0 : 32 - vendor::leading_zeros(packets_ - 1);
    const unsigned end = static_cast<unsigned>(session_.team.n_pes()) << shift;
    ROCSHMEM_NO_UNROLL
    for (unsigned i = Group::rank(); i < end; i += Group::size()) {
      const unsigned index = i & ((1U << shift) - 1);
      if (index < packets_) visit(static_cast<int>(i >> shift), index);
    }
  }

  Session<Group, Ctx>& session_;
  const uint32_t sequence_;
  const unsigned packets_;  // From each member.
  const int root_;
};

}  // namespace rocshmem::detail
