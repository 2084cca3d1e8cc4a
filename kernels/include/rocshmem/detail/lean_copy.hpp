// The copy in lean code (lean.hpp).
//
// A kernel has as many registers as its own values and the code in line need together, but only as
// many as the hungriest function that it calls. So the body that is copied in line is aligned and
// shallow, which is enough for a short copy, and for a large group at any length. Any other body
// is cut into spans, one for each row of threads, which functions move. Those call no others: a
// function that does has room for only a few values.
#pragma once

#include "copy.hpp"

namespace rocshmem::detail {

// One thread's part of its row's span: every ROWth chunk up to `end`. The distance between them is
// a constant, which saves the registers that a deeper copy needs.
template <int ROW, int DEPTH>
struct Span {
  Chunk* to;
  const Chunk* from;
  const Chunk* end;

  // The part of `rank` among `size` threads, in a body of `count` chunks.
  ROCSHMEM_INLINE Span(Chunk* body, const Chunk* source, size_t count, unsigned rank,
                       unsigned size) {
    constexpr unsigned GRAIN = DEPTH * 32;
    const unsigned grains = static_cast<unsigned>((count - 1) / GRAIN) / (size / ROW) + 1;
    const unsigned grains_before = rank / ROW * grains;
    const size_t start = size_t{grains_before} * GRAIN;
    const size_t first = start + rank % ROW;
    to = body + first;
    from = source + first;
    end = source + smaller(count, start + size_t{grains} * GRAIN);
  }

  template <int N>
  ROCSHMEM_INLINE bool has_tile() const {
    return from + ptrdiff_t{N - 1} * ROW < end;
  }

  template <class Way, int N, bool skewed>
  ROCSHMEM_INLINE void move_tile(unsigned skew) {
    Chunk chunks[N];
    Way::load(chunks, from, ROW);
    for (ptrdiff_t i = 0; i < N; ++i) {
      if constexpr (skewed) {
        // One at a time, to save registers: in a put, the next thread's load has cached it.
        Chunk next[1];
        Way::load(next, from + i * ROW + 1, 0);
        chunks[i] = join(chunks[i], next[0], skew);
      }
      Way::store(to + i * ROW, chunks[i]);
    }
    to += ptrdiff_t{N} * ROW;
    from += ptrdiff_t{N} * ROW;
  }

  template <class Way, int N, bool skewed>
  ROCSHMEM_INLINE void move_tiles(unsigned skew) {
    ROCSHMEM_NO_UNROLL
    while (has_tile<N>()) move_tile<Way, N, skewed>(skew);
  }
};

template <class Way, int ROW, bool skewed>
ROCSHMEM_OUT_OF_LINE void move_span(Chunk* to, const Chunk* from, size_t count, unsigned skew,
                                    unsigned rank, unsigned size) {
  constexpr int N = skewed ? SHALLOW_COPY_DEPTH : MODEST_COPY_DEPTH;
  Span<ROW, N> span(to, from, count, rank, size);
  span.template move_tiles<Way, N, skewed>(skew);
  span.template move_tiles<Way, 1, skewed>(skew);
}

// A get from the cache, after an acquire has emptied that.
struct CachedInbound : Inbound {
  template <int N>
  static ROCSHMEM_INLINE void load(Chunk (&chunks)[N], const Chunk* first, size_t stride) {
    Outbound::load(chunks, first, stride);
  }
};

// As move_span, but it now and then loads one word from each sector of its next tiles. That brings
// eight times as much into the cache, for each register, as loading chunks does.
template <class Way, int ROW>
ROCSHMEM_OUT_OF_LINE void move_warm_span(Chunk* to, const Chunk* from, size_t count,
                                         unsigned /*skew*/, unsigned rank, unsigned size) {
  constexpr int N = 3;
  constexpr int WARM_TILES = 8;
  constexpr int WARM_CHUNKS = WARM_TILES * N * ROW;
  constexpr bool is_get = std::is_same_v<Way, Inbound>;
  using Cached = std::conditional_t<is_get, CachedInbound, Way>;
  // Acquire: no later load is served by a line that was cached before this call.
  if constexpr (is_get) vendor::load_acquire(from->words);
  Span<ROW, N> span(to, from, count, rank, size);
  ROCSHMEM_NO_UNROLL
  for (unsigned tile = 0; span.template has_tile<N>(); ++tile) {
    if (tile % WARM_TILES == 0) {
      vendor::warm_cache<WARM_CHUNKS>(
          span.from, static_cast<int>(smaller<ptrdiff_t>(span.end - span.from, WARM_CHUNKS)));
    }
    span.template move_tile<Cached, N, false>(0);
  }
  span.template move_tiles<Cached, 1, false>(0);
}

// Whether the launch has too few threads on a multiprocessor to hide the latency of memory, and so
// few that each wave can keep several tiles in its first-level cache.
ROCSHMEM_INLINE bool is_launch_sparse() {
  return Block::size() <= 256 && gridDim.x * gridDim.y * gridDim.z <= 128;
}

template <class Group, class Way>
ROCSHMEM_INLINE void copy_spans(Chunk* to, const Chunk* from, size_t count, unsigned skew) {
  constexpr int ROW = COPY_ROW<Group>;
  // In a group that fills no row, each thread is one.
  auto* move = skew == 0 ? &move_span<Way, 1, false> : &move_span<Way, 1, true>;
  if (ROW > 1 && Group::size() >= ROW) {
    move = skew == 0 ? &move_span<Way, ROW, false> : &move_span<Way, ROW, true>;
    if constexpr (vendor::HAS_LARGE_L1 && ROW > 1) {
      // It pays once a thread has a few tiles.
      const bool is_long = count > 2 * MODEST_COPY_DEPTH * Group::size();
      if (skew == 0 && is_long && is_launch_sparse()) move = &move_warm_span<Way, ROW>;
    }
  }
  vendor::indirect(move)(to, from, count, skew, Group::rank(), Group::size());
}

// The caller synchronizes the group.
template <class Group, class Way, class T>
ROCSHMEM_INLINE void copy_leanly(T* destination, const T* source, size_t count) {
  constexpr unsigned CHUNK = sizeof(Chunk);
  auto* to = reinterpret_cast<char*>(destination);
  const auto* from = reinterpret_cast<const char*>(source);
  const size_t bytes = count * sizeof(T);
  if (try_one_chunk_each<Group, Way>(to, from, bytes)) return;
  Body body{0, 0, bytes / CHUNK};
  if ((address_of(to) | address_of(from)) % CHUNK != 0) {
    // About a word for each thread is sooner done without a body.
    const bool is_short = bytes < SHORT_COPY_BYTES + Group::size() * 8;
    body = is_short ? Body{0, 0, 0} : body_of<alignof(T)>(to, from, bytes);
  }
  const size_t tail = body.head + body.chunks * CHUNK;
  if (body.head != 0) copy_short<Group, Way, alignof(T)>(to, from, body.head);
  if (tail != bytes)
    copy_short<Group, Way, alignof(T)>(to + tail, from + tail, static_cast<unsigned>(bytes - tail));

  auto* write = reinterpret_cast<Chunk*>(to + body.head);
  const auto* read = reinterpret_cast<const Chunk*>(from + body.head - body.skew);
  // A call takes about as long as a load, and longer in a large group, which saves more registers.
  const unsigned most_in_line = Group::size() > 512 ? 1U << 30 : 4 * Group::size();
  if (body.skew == 0 && body.chunks <= most_in_line) {
    copy_by_turns<Group, Way, SHALLOW_COPY_DEPTH>(write, read, static_cast<int>(body.chunks));
  } else {
    copy_spans<Group, Way>(write, read, body.chunks, body.skew);
  }
  Way::finish();
}

}  // namespace rocshmem::detail
