// The format of flag-in-data packets, which messages and small collectives share.
//
// A packet is two 8-byte words, each with four payload bytes and a sequence number. A word is
// stored atomically, and a pair is not. So a receiver that finds the awaited number in both words
// has the whole payload, with no fence on either side. Such a packet is called sealed.
#pragma once

#include "../context.hpp"
#include "route.hpp"

namespace rocshmem {

__host__ __device__ constexpr size_t packets_for(size_t bytes) {
  return bytes / abi::PACKET_PAYLOAD + (bytes % abi::PACKET_PAYLOAD != 0 ? 1 : 0);
}

namespace detail {

ROCSHMEM_INLINE vendor::Chunk seal(uint64_t payload, uint32_t sequence) {
  return {
      {static_cast<uint32_t>(payload), sequence, static_cast<uint32_t>(payload >> 32), sequence}};
}
ROCSHMEM_INLINE bool is_sealed(const vendor::Chunk& packet, uint32_t sequence) {
  return each(packet.words[1] == sequence, packet.words[3] == sequence);
}
ROCSHMEM_INLINE uint64_t unseal(const vendor::Chunk& packet) {
  return uint64_t{packet.words[2]} << 32 | packet.words[0];
}

// Loads a packet past the caches.
ROCSHMEM_INLINE vendor::Chunk peek(const Packet* packet) {
  vendor::Chunk seen[1];
  vendor::load_remote(seen, reinterpret_cast<const vendor::Chunk*>(packet), 0);
  return seen[0];
}

// The `index`th eight bytes of `count` elements, moved in units that suit T's alignment. A caller
// whose counts are small saves time with a `Count` of 32 bits.
template <class T, class Count = unsigned>
struct Payload {
  static constexpr Count UNIT = alignof(T) < abi::PACKET_PAYLOAD ? alignof(T) : abi::PACKET_PAYLOAD;
  static constexpr Count UNITS = abi::PACKET_PAYLOAD / UNIT;
  using Unit __attribute__((may_alias)) = WordOfSize<UNIT>;

  static ROCSHMEM_INLINE uint64_t read(const T* elements, Count count, Count index) {
    const Count first = index * UNITS;
    uint64_t payload = 0;
    for (Count i = 0; i < UNITS; ++i) {
      if (first + i < units_in(count))
        payload |= uint64_t{(reinterpret_cast<const Unit*>(elements) + first)[i]} << (i * UNIT * 8);
    }
    return payload;
  }

  static ROCSHMEM_INLINE void write(T* elements, Count count, Count index, uint64_t payload) {
    const Count first = index * UNITS;
    for (Count i = 0; i < UNITS; ++i) {
      if (first + i < units_in(count))
        (reinterpret_cast<Unit*>(elements) + first)[i] =
            static_cast<Unit>(payload >> (i * UNIT * 8));
    }
  }

  static ROCSHMEM_INLINE Count units_in(Count count) { return count * Count{sizeof(T) / UNIT}; }
};

// The packets for `count` elements; SIZE_MAX, which no heap holds, on overflow.
template <class T>
ROCSHMEM_INLINE size_t packets_of(size_t count) {
  return count > SIZE_MAX / sizeof(T) ? SIZE_MAX : packets_for(count * sizeof(T));
}

}  // namespace detail
}  // namespace rocshmem
