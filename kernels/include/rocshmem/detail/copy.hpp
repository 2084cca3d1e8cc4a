// The copy under every put and get. Its speed comes from 16-byte accesses with several loads in
// flight for each thread, whatever the alignment.
//
// A copy is a head, a body of whole 16-byte chunks, and a tail. The head aligns the destination.
// The source is then `skew` bytes off alignment, so the body loads aligned chunks and joins each
// pair.
#pragma once

#include "../groups.hpp"
#include "bits.hpp"

namespace rocshmem::detail {

using vendor::Chunk;

// A copy's depth is the number of loads that each thread has in flight.
inline constexpr int COPY_DEPTH = 8;
// For code that has much else to keep in registers.
inline constexpr int MODEST_COPY_DEPTH = 4;
inline constexpr int SHALLOW_COPY_DEPTH = 2;
// Fewer loads in flight than a put has keep a kernel within 32 registers, and so at full occupancy.
template <class Group>
inline constexpr int SIGNALLED_COPY_DEPTH = std::is_same_v<Group, Thread> ? 2 : 3;

// From this length on, a copy has room for a body whatever its alignment.
inline constexpr unsigned SHORT_COPY_BYTES = 3 * sizeof(Chunk);

// A put reads any memory of the caller's and writes past the caches.
struct Outbound {
  template <class Unit>
  static ROCSHMEM_INLINE void move(Unit* to, const Unit* from) {
    using Aliasing __attribute__((may_alias)) = Unit;
    vendor::store(to, Unit{*reinterpret_cast<const Aliasing*>(from)});
  }
  template <int N>
  static ROCSHMEM_INLINE void load(Chunk (&chunks)[N], const Chunk* first, size_t stride) {
    for (int i = 0; i < N; ++i) chunks[i] = first[i * stride];
  }
  static ROCSHMEM_INLINE void store(Chunk* to, const Chunk& chunk) {
    vendor::store_remote(to, chunk);
  }
  static ROCSHMEM_INLINE void finish() { vendor::finish_remote_stores(); }
};

// A get reads past the caches and writes any memory of the caller's.
struct Inbound {
  template <class Unit>
  static ROCSHMEM_INLINE void move(Unit* to, const Unit* from) {
    using Aliasing __attribute__((may_alias)) = Unit;
    *reinterpret_cast<Aliasing*>(to) = vendor::load(from);
  }
  template <int N>
  static ROCSHMEM_INLINE void load(Chunk (&chunks)[N], const Chunk* first, size_t stride) {
    vendor::load_remote(chunks, first, stride);
  }
  static ROCSHMEM_INLINE void store(Chunk* to, const Chunk& chunk) { *to = chunk; }
  static ROCSHMEM_INLINE void finish() {}
};

template <class Group, class Way, class Unit>
ROCSHMEM_INLINE void copy_units(char* to, const char* from, unsigned bytes) {
  ROCSHMEM_NO_UNROLL
  for (unsigned at = Group::rank() * sizeof(Unit); at < bytes; at += Group::size() * sizeof(Unit)) {
    Way::move(reinterpret_cast<Unit*>(to + at), reinterpret_cast<const Unit*>(from + at));
  }
}

// A few bytes, in the widest unit that fits, so that an aligned word is never torn. Both
// addresses and the length are multiples of `known`.
template <class Group, class Way, size_t known>
ROCSHMEM_INLINE void copy_short(char* to, const char* from, unsigned bytes) {
  const auto low_bits = static_cast<unsigned>(address_of(to) | address_of(from) | bytes);
  if (known >= 8 || low_bits % 8 == 0) {
    copy_units<Group, Way, uint64_t>(to, from, bytes);
  } else if (known >= 4 || low_bits % 4 == 0) {
    copy_units<Group, Way, uint32_t>(to, from, bytes);
  } else if (known >= 2 || low_bits % 2 == 0) {
    copy_units<Group, Way, uint16_t>(to, from, bytes);
  } else {
    copy_units<Group, Way, uint8_t>(to, from, bytes);
  }
}

// The four bytes that start `skew % 4` bytes into `low`.
ROCSHMEM_INLINE uint32_t funnel(uint32_t low, uint32_t high, unsigned skew) {
  return static_cast<uint32_t>((uint64_t{high} << 32 | low) >> (skew % 4 * 8));
}

// It takes values, so that the compiler cannot turn the choice into an array index, which would
// spill.
ROCSHMEM_INLINE uint32_t pick(bool second, uint32_t a, uint32_t b) { return second ? b : a; }

// The 16 bytes that start `skew` bytes into `low`.
ROCSHMEM_INLINE Chunk join(const Chunk& low, const Chunk& high, unsigned skew) {
  uint32_t words[8];
  for (int i = 0; i < 4; ++i) {
    words[i] = low.words[i];
    words[i + 4] = high.words[i];
  }
  for (int i = 0; i < 6; ++i) words[i] = pick((skew & 8) != 0, words[i], words[i + 2]);
  for (int i = 0; i < 5; ++i) words[i] = pick((skew & 4) != 0, words[i], words[i + 1]);
  Chunk joined;
  for (int i = 0; i < 4; ++i) joined.words[i] = funnel(words[i], words[i + 1], skew);
  return joined;
}

template <class Way, int N, bool skewed>
ROCSHMEM_INLINE void move_chunks(Chunk* to, const Chunk* from, size_t stride, unsigned skew) {
  Chunk chunks[N];
  Way::load(chunks, from, stride);
  if constexpr (skewed) {
    Chunk next[N];
    Way::load(next, from + 1, stride);
    for (int i = 0; i < N; ++i) chunks[i] = join(chunks[i], next[i], skew);
  }
  for (int i = 0; i < N; ++i) Way::store(to + i * stride, chunks[i]);
}

// A row of threads moves a tile of N rows of chunks at a time. A row's length is a constant,
// whatever the wave width, so that the N addresses cost no registers.
template <class Group>
inline constexpr unsigned COPY_ROW = std::is_same_v<Group, Thread> ? 1 : 32;

// The group's rows take the tiles in turn.
template <class Group, class Way, int N, bool skewed>
ROCSHMEM_INLINE void copy_chunks(Chunk* to, const Chunk* from, size_t count, unsigned skew) {
  constexpr unsigned ROW = COPY_ROW<Group>;
  constexpr unsigned TILE = N * ROW;
  const unsigned rank = Group::rank();
  const unsigned rows = Group::size() / ROW;
  const size_t tiled = N > 1 && rows > 0 ? count / TILE * TILE : 0;
  ROCSHMEM_NO_UNROLL
  for (size_t i = tiled + rank; i < count; i += Group::size()) {
    move_chunks<Way, 1, skewed>(to + i, from + i, 0, skew);
  }
  if constexpr (N > 1) {
    if (rank / ROW >= rows) return;
    // A wave that is one row says so, and its step becomes a constant.
    const unsigned step = (std::is_same_v<Group, Wave> && Wave::width() == ROW ? 1 : rows) * TILE;
    const unsigned first = rank / ROW * TILE + rank % ROW;
    ROCSHMEM_NO_UNROLL
    for (size_t i = first; i < tiled; i += step) {
      move_chunks<Way, N, skewed>(to + i, from + i, ROW, skew);
    }
  }
}

// The group's threads take the chunks in turn. It is one loop, with few values and instructions.
template <class Group, class Way, int N>
ROCSHMEM_INLINE void copy_by_turns(Chunk* to, const Chunk* from, int count) {
  const auto size = static_cast<int>(Group::size());
  to += Group::rank();
  from += Group::rank();
  const int step = N * size;
  ROCSHMEM_NO_UNROLL
  for (int left = count - static_cast<int>(Group::rank()); left > 0; left -= step) {
    // Past the end the first is loaded again, since a branch would wait for the loads before it.
    Chunk chunks[N][1];
    for (int i = 0; i < N; ++i) Way::load(chunks[i], from + (i * size < left ? i * size : 0), 0);
    for (int i = 0; i < N; ++i) {
      const int at = i * size;
      if (i == 0 || at < left) Way::store(to + at, chunks[i][0]);
    }
    // Hidden from both vendors' compilers, which would keep a pointer for each of the N chunks.
    to = vendor::unhoisted(vendor::opaque(to + step));
    from = vendor::unhoisted(vendor::opaque(from + step));
  }
}

ROCSHMEM_INLINE bool is_in_chunks(const char* to, const char* from, size_t bytes) {
  return (address_of(to) | address_of(from) | bytes) % sizeof(Chunk) == 0;
}

// At most one aligned chunk a thread, for which the general way's branches would take longer than
// the copy. False for any other.
template <class Group, class Way>
ROCSHMEM_INLINE bool try_one_chunk_each(char* to, const char* from, size_t bytes) {
  if (std::is_same_v<Group, Thread> || bytes > size_t{Group::size()} * sizeof(Chunk) ||
      !is_in_chunks(to, from, bytes))
    return false;
  const unsigned rank = Group::rank();
  if (rank < bytes / sizeof(Chunk)) {
    move_chunks<Way, 1, false>(reinterpret_cast<Chunk*>(to) + rank,
                               reinterpret_cast<const Chunk*>(from) + rank, 0, 0);
  }
  Way::finish();
  return true;
}

struct Body {
  // The bytes before it.
  unsigned head;
  unsigned skew;
  size_t chunks;
};

// The body's stores are aligned. Its loads are too, so a skewed body reads up to a chunk before and
// after itself; a longer head and tail keep those reads inside the source.
template <size_t alignment>
ROCSHMEM_INLINE Body body_of(const char* to, const char* from, size_t bytes) {
  constexpr unsigned CHUNK = sizeof(Chunk);
  const unsigned skew = alignment >= CHUNK ? 0 : (address_of(from) - address_of(to)) % CHUNK;
  unsigned head = (0 - address_of(to)) % CHUNK;
  if (static_cast<int>(head - skew) < 0) head += CHUNK;
  return {head, skew, (bytes - head - (CHUNK - skew) % CHUNK) / CHUNK};
}

// The caller synchronizes the group. `depth` is the number of loads in flight for each thread;
// each costs four registers.
template <class Group, class Way, int depth, class T>
ROCSHMEM_INLINE void copy(T* destination, const T* source, size_t count) {
  constexpr unsigned CHUNK = sizeof(Chunk);
  auto* to = reinterpret_cast<char*>(destination);
  const auto* from = reinterpret_cast<const char*>(source);
  const size_t bytes = count * sizeof(T);
  // Only these have the registers for that case: puts, gets, and a block's put with a signal.
  constexpr bool HAS_ROOM =
      depth == COPY_DEPTH || (std::is_same_v<Group, Block> && depth == SIGNALLED_COPY_DEPTH<Block>);
  if (HAS_ROOM && try_one_chunk_each<Group, Way>(to, from, bytes)) return;
  if constexpr (HAS_ROOM && std::is_same_v<Group, Block>) {
    // Up to here, a block would spend longer on the general way's instructions than on its loads.
    constexpr int N = depth < MODEST_COPY_DEPTH ? SHALLOW_COPY_DEPTH : MODEST_COPY_DEPTH;
    if (is_in_chunks(to, from, bytes) && bytes <= size_t{Group::size()} * N * N * CHUNK) {
      copy_by_turns<Group, Way, N>(reinterpret_cast<Chunk*>(to),
                                   reinterpret_cast<const Chunk*>(from),
                                   static_cast<int>(bytes / CHUNK));
      return Way::finish();
    }
  }
  if (bytes < SHORT_COPY_BYTES) {
    copy_short<Group, Way, alignof(T)>(to, from, static_cast<unsigned>(bytes));
    Way::finish();
    return;
  }

  const auto [head, skew, chunks] = body_of<alignof(T)>(to, from, bytes);
  const size_t tail = head + chunks * CHUNK;
  copy_short<Group, Way, alignof(T)>(to, from, head);
  copy_short<Group, Way, alignof(T)>(to + tail, from + tail, static_cast<unsigned>(bytes - tail));

  const auto* read = reinterpret_cast<const Chunk*>(from + head - skew);
  auto* write = reinterpret_cast<Chunk*>(to + head);
  if (skew == 0) {
    copy_chunks<Group, Way, depth, false>(write, read, chunks, 0);
  } else {
    // A skewed chunk takes two loads and registers for the join, so fewer are in flight.
    copy_chunks<Group, Way, (depth + 3) / 4, true>(write, read, chunks, skew);
  }
  Way::finish();
}

}  // namespace rocshmem::detail
