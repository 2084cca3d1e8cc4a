// What the members of a collective must pass alike, and how they find out that they have not.
//
// Every flag and packet carries a hash of its call's signature, so those of another call are never
// taken for this one's, and members that differ wait for each other. A member announces its
// signature in its own sync words before it waits. One that waits long compares that with the
// announcement of the member that it waits for, and fails the job with the difference.
#pragma once

#include "../detail/peer.hpp"

namespace rocshmem::detail {

// A member finds its peers' data by its own buffers and strides, so these must be the same on all.
// Each is 0 where it may differ.
struct Layout {
  uint64_t dest = 0;    // A heap offset, plus 1.
  uint64_t source = 0;  // The same.
  uint64_t dest_stride = 0;
  uint64_t source_stride = 0;
};

// A buffer of `count` elements, for a Layout. An empty one may be anywhere.
ROCSHMEM_INLINE uint64_t placed(const abi::ContextData& data, const void* buffer, size_t count) {
  return count == 0 ? 0 : address_of(buffer) - data.heap + 1;
}

// The same for a buffer that no peer touches here, but that other libraries need to be symmetric.
ROCSHMEM_INLINE uint64_t placed_if_strict(const abi::ContextData& data, const void* buffer,
                                          size_t count) {
  return strict::COMPILED && strict::is_on(data) ? placed(data, buffer, count) : 0;
}

struct Signature {
  Operation operation;
  uint32_t detail;
  uint64_t bytes;
  Layout layout = {};

  // All but the layout.
  ROCSHMEM_INLINE uint64_t bits() const {
    const uint64_t kind = static_cast<uint32_t>(operation) << abi::SIGNATURE_DETAIL_BITS |
                          detail % (1U << abi::SIGNATURE_DETAIL_BITS);
    return kind << abi::SIGNATURE_SIZE_BITS | bytes % (uint64_t{1} << abi::SIGNATURE_SIZE_BITS);
  }

  // Multiply-shift hashing, with an odd factor for each part. The high bits are the best.
  ROCSHMEM_INLINE uint32_t hash() const {
    const uint64_t sum = bits() * 0x9e3779b97f4a7c15 + layout.dest * 0xbf58476d1ce4e5b9 +
                         layout.source * 0x94d049bb133111eb +
                         layout.dest_stride * 0xd6e8feb86659fd93 +
                         layout.source_stride * 0xca5a826395121157;
    return static_cast<uint32_t>(sum >> 32);
  }
};

inline constexpr uint32_t TURN_SHIFT =
    abi::SIGNATURE_SIZE_BITS + abi::SIGNATURE_DETAIL_BITS + abi::SIGNATURE_OPERATION_BITS;

ROCSHMEM_INLINE void store_pair(uint64_t* words, uint64_t first, uint64_t second) {
  vendor::store_remote(reinterpret_cast<Chunk*>(words), bit_cast<Chunk>(Packet{{first, second}}));
}

// One thread says which call its member makes in this `turn`.
ROCSHMEM_INLINE void announce(abi::SyncWords* words, const Signature& signature, uint32_t turn) {
  if (signature.operation != Operation::Barrier) {
    const Layout& layout = signature.layout;
    store_pair(words->layout, layout.dest, layout.source);
    store_pair(words->layout + 2, layout.dest_stride, layout.source_stride);
  }
  // The turn is inverted, so that a word that is still 0 is not taken for the first turn's.
  store_pair(&words->call, uint64_t{turn} << TURN_SHIFT | signature.bits(),
             uint64_t{~turn} << 32 | signature.hash());
}

// Fails the job if member `pe` takes the same turn with another call. A member that is not mapped
// is not asked: the hosts compare the calls that last long.
template <class Ctx>
ROCSHMEM_INLINE void compare_calls(const Ctx& team, const abi::SyncWords* own, int pe) {
  if (!is_mapped(team, pe)) return;
  const abi::SyncWords* peer = on_peer(team, own, pe);
  const uint64_t hashes = vendor::load(&own->hash) ^ vendor::load(&peer->hash);
  if (hashes == 0 || hashes >> 32 != 0) return;
  // Neither member can leave its call now. The job hears of the first word that differs; a word
  // that is still on its way has another turn, and the next comparison finds it.
  uint64_t ours = vendor::load(&own->call);
  uint64_t theirs = vendor::load(&peer->call);
  if (theirs == 0 || (ours ^ theirs) >> TURN_SHIFT != 0) return;
  const Problem problem = ours == theirs ? Problem::LayoutMismatch : Problem::Mismatch;
  const auto operation =
      static_cast<Operation>(ours >> (TURN_SHIFT - abi::SIGNATURE_OPERATION_BITS) &
                             ((1U << abi::SIGNATURE_OPERATION_BITS) - 1));
  uint64_t argument = 0;
  ROCSHMEM_NO_UNROLL
  for (; ours == theirs; ++argument) {
    if (argument == abi::LAYOUT_ARGUMENTS) return;
    ours = vendor::load(own->layout + argument);
    theirs = vendor::load(peer->layout + argument);
  }
  report(state_of(team.data), problem, operation, world_pe(team.data, pe),
         reinterpret_cast<const void*>(argument - 1), ours, theirs);
}

}  // namespace rocshmem::detail
