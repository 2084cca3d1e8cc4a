// What the members of a collective must pass alike, and how they find out that they have not.
//
// Every flag and packet carries a hash of its call's signature, so those of another call are never
// taken for this one's, and members that differ wait for each other. A member announces its
// signature in its own sync words before it waits. One that waits long compares that with the
// announcement of the member that it waits for, if that is mapped. When a call lasts longer still,
// the hosts compare the announcements of all members, with their buffers.
#pragma once

#include "../detail/peer.hpp"

namespace rocshmem::detail {

// Multiply-shift hashing, with an odd factor for each half of a word. The high bits are the best.
ROCSHMEM_INLINE uint32_t mix(uint64_t word, uint32_t low, uint32_t high) {
  return static_cast<uint32_t>(word) * low + static_cast<uint32_t>(word >> 32) * high;
}

// Unless packets carry the data, a member finds its peers' buffers by its own addresses and
// strides, so these must be the same on all members. A field is 0 where members may differ.
struct Layout {
  uint64_t dest = 0;    // A heap offset, plus 1.
  uint64_t source = 0;  // The same.
  uint64_t dest_stride = 0;
  uint64_t source_stride = 0;

  ROCSHMEM_INLINE uint32_t hash() const {
    return mix(dest, 0xbf58476d, 0x1ce4e5b9) + mix(source, 0x94d049bb, 0x133111eb) +
           mix(dest_stride, 0xd6e8feb9, 0x6659fd93) + mix(source_stride, 0xca5a8263, 0x95121157);
  }
};

// A Layout's `dest` in a call that stages its buffers.
inline constexpr uint64_t OUTSIDE_THE_HEAP = UINT64_MAX;

// A Layout's field for a buffer of `count` elements. An empty one may be anywhere.
ROCSHMEM_INLINE uint64_t layout_offset(const abi::ContextData& data, const void* buffer,
                                       size_t count) {
  return count == 0 ? 0 : address_of(buffer) - data.heap + 1;
}

// The same for a buffer that no peer touches here, but that other libraries need to be symmetric.
ROCSHMEM_INLINE uint64_t layout_offset_if_strict(const abi::ContextData& data, const void* buffer,
                                                 size_t count) {
  return strict::COMPILED && strict::is_on(data) ? layout_offset(data, buffer, count) : 0;
}

struct Signature {
  Operation operation;
  uint32_t detail;
  uint64_t bytes;
  Layout layout = {};

  // The fields but the layout, packed as abi::SIGNATURE_SIZE_BITS describes.
  ROCSHMEM_INLINE uint64_t bits() const {
    const uint64_t kind = static_cast<uint32_t>(operation) << abi::SIGNATURE_DETAIL_BITS |
                          detail % (1U << abi::SIGNATURE_DETAIL_BITS);
    return kind << abi::SIGNATURE_SIZE_BITS | bytes % (uint64_t{1} << abi::SIGNATURE_SIZE_BITS);
  }

  ROCSHMEM_INLINE uint32_t hash() const { return mix(bits(), 0x9e3779b9, 0x7f4a7c15); }
};

// In SyncWords::call, the low bits of the call's turn lie above its signature.
inline constexpr uint32_t TURN_SHIFT =
    abi::SIGNATURE_SIZE_BITS + abi::SIGNATURE_DETAIL_BITS + abi::SIGNATURE_OPERATION_BITS;

// Whether those bits tell a call of so many barriers from the next, and from the one after that: a
// member may send a call's packets before it announces the call.
ROCSHMEM_INLINE bool changes_announced_turn(uint32_t barriers) {
  return (barriers + 1) % (1U << (64 - TURN_SHIFT)) > 1;
}

ROCSHMEM_INLINE void store_pair(uint64_t* words, uint64_t first, uint64_t second) {
  vendor::store_remote(reinterpret_cast<Chunk*>(words), bit_cast<Chunk>(Packet{{first, second}}));
}

// One thread says which call its member makes in this `turn`, and with which buffers if they count.
ROCSHMEM_INLINE void announce(abi::SyncWords* words, const Signature& signature, uint32_t turn,
                              bool has_layout) {
  // `layout` follows `call`, and its first word says whether the others count.
  store_pair(&words->call, uint64_t{turn} << TURN_SHIFT | signature.bits(), has_layout ? 1 : 0);
  if (!has_layout) return;
  store_pair(words->layout + 1, signature.layout.dest, signature.layout.source);
  store_pair(words->layout + 3, signature.layout.dest_stride, signature.layout.source_stride);
}

// Fails the job if another member, which is the world's `pe()`, takes the same turn with another
// call. Members are at most a call apart, so a few bits tell turns apart.
template <class Pe>
ROCSHMEM_INLINE void compare_calls(abi::State* state, const uint64_t* own_call,
                                   const uint64_t* their_call, Pe pe) {
  const uint64_t theirs = vendor::load(their_call);
  const uint64_t ours = vendor::load(own_call);
  // 0 is a member that has made no call yet. The last test says that the turns are equal.
  if (theirs != 0 && theirs != ours && (theirs ^ ours) >> TURN_SHIFT == 0)
    report(state, Problem::Mismatch, Operation::Wait, pe(), nullptr, ours, theirs);
}

// The same for member `pe`, if it is mapped.
template <class Ctx>
ROCSHMEM_INLINE void compare_calls(const Ctx& team, const abi::SyncWords* words, int pe) {
  if (!is_mapped(team, pe)) return;
  compare_calls(state_of(team.data), &words->call, on_peer(team, &words->call, pe),
                [&] { return world_pe(team.data, pe); });
}

}  // namespace rocshmem::detail
