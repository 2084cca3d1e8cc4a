// How a block moves and sums rows, each of which is one token's values.
#pragma once

#include "accesses.hpp"
#include "channel.hpp"

namespace rocshmem::experts {

// No expert, row or place. It is -1 to the host.
inline constexpr u32 NONE = UINT32_MAX;

ROCSHMEM_INLINE u32 least(u32 left, u32 right) { return left < right ? left : right; }
// How many of `count` items from `first` on are below `end`.
ROCSHMEM_INLINE u32 below(u32 end, u32 first, u32 count) {
  return first < end ? least(end - first, count) : 0;
}

// The expert that a choice names, or NONE.
ROCSHMEM_INLINE u32 expert_of(const Team<>& team, const int64_t* choices, size_t index,
                              const Terms& terms) {
  const int64_t expert = choices[index];
  if (expert >= -1 && expert < terms.experts) return static_cast<u32>(expert);
  fail_job(team, "token {} chooses expert {}, which is out of range: there are {}",
           static_cast<int64_t>(index / terms.top_k), expert, terms.experts);
  return NONE;
}

// What travels with a token of the chunk in `area`.
ROCSHMEM_INLINE u32* record(char* area, const Packing& packing, u32 token) {
  return reinterpret_cast<u32*>(area + packing.records) + size_t{token} * packing.record_words;
}

// The loads that a thread has in flight in a copy.
inline constexpr u32 COPY_DEPTH = 7;

// Copies those of the chunks `first`, `first + step`, and so on that are below `count`, which is
// not 0. It calls `meanwhile` with the loads in flight.
template <class From, class To, class Meanwhile>
ROCSHMEM_INLINE void copy_chunks(char* dest, const char* source, u32 first, u32 step, u32 count,
                                 Meanwhile meanwhile) {
  // Negative for a thread that starts past the end. The offsets compared with it take no registers.
  const int last = vendor::opaque(static_cast<int>(count - 1 - first));
  const auto offset = [&](u32 i) { return static_cast<int>(i * step); };
  Chunk chunks[COPY_DEPTH];
  // Past the end a load repeats the last, since after a branch it would wait for the one before.
  for (u32 i = 0; i < COPY_DEPTH; ++i)
    chunks[i] = From::load(reinterpret_cast<const Chunk*>(source) +
                           (static_cast<int>(first) + min(offset(i), last)));
  meanwhile();
  // Otherwise nvcc computes each store's address anew.
  Chunk* to = vendor::opaque(reinterpret_cast<Chunk*>(dest) + first);
  // On AMD GPUs a store after a branch waits for the one before, so the usual case has none.
  if (offset(COPY_DEPTH - 1) <= last) {
    for (u32 i = 0; i < COPY_DEPTH; ++i) To::store(to + offset(i), chunks[i]);
    return;
  }
  for (u32 i = 0; i < COPY_DEPTH; ++i) {
    if (offset(i) <= last) To::store(to + offset(i), chunks[i]);
  }
}

// The block copies together.
template <class From, class To>
ROCSHMEM_INLINE void copy(char* dest, const char* source, u32 bytes) {
  const u32 count = bytes / sizeof(Chunk);
  ROCSHMEM_NO_UNROLL
  for (u32 first = Block::rank(); first < count; first += COPY_DEPTH * Block::size())
    copy_chunks<From, To>(dest, source, first, Block::size(), count, [] {});
}

// Only the CPU has blocks of one thread. All others have whole waves.
ROCSHMEM_INLINE bool is_lone_thread() { return vendor::THREADS_TAKE_TURNS && Block::size() == 1; }

// A run of a row's pieces. A piece is as much as a wave copies in one round trip to memory.
struct Pieces {
  u32 first;
  u32 end;
  u32 row_bytes;

  static ROCSHMEM_INLINE u32 chunks_each() { return COPY_DEPTH * Wave::width(); }
  static ROCSHMEM_INLINE u32 count_in(u32 row_bytes) {
    return (row_bytes / u32{sizeof(Chunk)} - 1) / chunks_each() + 1;
  }

  // Takes the addresses of the whole rows. With a piece's loads in flight each lane calls
  // `meanwhile(i)`, where `i` counts the lanes of all the row's pieces. Those are at least as many
  // as its scales or its choices.
  template <class From, class To, class Meanwhile>
  ROCSHMEM_INLINE void copy(char* dest, const char* source, Meanwhile meanwhile) const {
    static_assert(COPY_DEPTH * sizeof(Chunk) <= SCALE_GROUP && MOST_CHOICES <= 32);
    // A lone thread gets all pieces, and is fastest if it goes through them in order.
    if (is_lone_thread()) {
      for (u32 i = 0; i < end * Wave::width(); ++i) meanwhile(i);
      return experts::copy<From, To>(dest, source, row_bytes);
    }
    const u32 lane = Wave::rank();
    ROCSHMEM_NO_UNROLL
    for (u32 piece = first; piece < end; ++piece) {
      copy_chunks<From, To>(dest, source, piece * chunks_each() + lane, Wave::width(),
                            row_bytes / sizeof(Chunk),
                            [&] { meanwhile(piece * Wave::width() + lane); });
    }
  }
};

// Strict mode, statistics and traces see only puts.
inline constexpr bool IS_INSTRUMENTED = detail::strict::COMPILED;

// A member's copy of a place in a slot, or null if that takes a put.
ROCSHMEM_INLINE char* direct(const Team<>& team, char* place, u32 pe) {
  return IS_INSTRUMENTED ? nullptr : ptr(team, place, static_cast<int>(pe));
}

// A wave's put, for which an image that always stores directly needs no code.
ROCSHMEM_INLINE void put_row(const Team<>& team, char* dest, const char* source, u32 bytes,
                             u32 pe) {
  if constexpr (Team<>::has_network || IS_INSTRUMENTED) {
    put<Wave>(team, reinterpret_cast<Chunk*>(dest), reinterpret_cast<const Chunk*>(source),
              bytes / sizeof(Chunk), static_cast<int>(pe));
  }
}

// Puts pieces of the row at `source`. A put takes the whole row with its first piece, as one
// message.
ROCSHMEM_INLINE void put_pieces(const Team<>& team, char* dest, const char* source, Pieces pieces,
                                u32 pe) {
  if (char* mapped = direct(team, dest, pe)) {
    pieces.copy<Streamed, Remote>(mapped, source, [](u32 /*i*/) {});
  } else if (pieces.first == 0) {
    put_row(team, dest, source, pieces.row_bytes, pe);
  }
}

// Sets every bit of what a failed call leaves: choices become -1, and sums NaN. So the program's
// next kernels follow no wild index, and nothing passes for a result.
ROCSHMEM_INLINE void spoil(void* results, size_t bytes) {
  Block::sync();
  ROCSHMEM_NO_UNROLL
  for (size_t i = Block::rank(); i < bytes / sizeof(u64); i += Block::size())
    static_cast<u64*>(results)[i] = UINT64_MAX;
}

struct Job {
  u32 index;
  u32 row;
};

struct Jobs {
  Job list[MOST_THREADS];
  u32 count;

  static ROCSHMEM_INLINE Jobs& of_block() {
    __shared__ Jobs jobs;
    return jobs;
  }
};

// Has waves call `work(index, row, first, end)` for runs that cover a row's `parts` parts, for each
// index below `count` whose `find(index)` is a row. The rows are listed first, so that waves get
// equal shares however they fall. A share is contiguous, so a wave finds few rows' addresses.
template <class Find, class Work>
ROCSHMEM_INLINE void for_each_row(u32 count, u32 parts, Find find, Work work) {
  Jobs& jobs = Jobs::of_block();
  ROCSHMEM_NO_UNROLL
  for (u32 first = 0; first < count; first += MOST_THREADS) {
    if (Block::rank() == 0) jobs.count = 0;
    Block::sync();
    for_each(least(count - first, MOST_THREADS), [&](u32 i) {
      const u32 row = find(first + i);
      if (row != NONE) jobs.list[atomicAdd(&jobs.count, 1U)] = {first + i, row};
    });
    Block::sync();
    const u32 share = (jobs.count * parts + waves() - 1) / waves();
    const u32 start = Wave::index() * share;
    u32 part = start % parts;
    u32 left = below(jobs.count * parts, start, share);
    ROCSHMEM_NO_UNROLL
    for (u32 i = start / parts; left > 0; ++i, part = 0) {
      const u32 taken = least(parts - part, left);
      left -= taken;
      work(jobs.list[i].index, jobs.list[i].row, part, part + taken);
    }
    Block::sync();
  }
}

// The same with `work(index, row, pieces)`. With whole rows, most waves may idle in the last pass.
template <class Find, class Work>
ROCSHMEM_INLINE void for_each_piece(u32 count, u32 row_bytes, Find find, Work work) {
  for_each_row(count, Pieces::count_in(row_bytes), find, [&](u32 i, u32 row, u32 first, u32 end) {
    work(i, row, Pieces{first, end, row_bytes});
  });
}

// Passes the chunk in this PE's own area on to its relays: all records, and the rows that
// `is_needed(token, node)`. A relay has received them before the area is filled again.
template <class IsNeeded>
ROCSHMEM_INLINE void send_to_relays(const Channel& channel, const Packing& packing, u32 tokens,
                                    IsNeeded is_needed) {
  if (!channel.spans_nodes()) return;
  char* area = channel.send_slot();
  const u32 size = channel.size();
  // The last part is all that precedes the rows.
  const auto find = [&](u32 i) {
    const Member& to = channel.member(i % size);
    const u32 part = i / size;
    return to.area_there != 0 && (part == tokens || is_needed(part, to.node)) ? part : NONE;
  };
  for_each_row((tokens + 1) * size, 1, find, [&](u32 i, u32 part, u32 /*first*/, u32 /*end*/) {
    char* from = part == tokens ? area : area + packing.rows + size_t{part} * packing.row_bytes;
    put_nbi<Wave>(channel.team,
                  from + size_t{channel.member(i % size).area_there} * packing.area_bytes, from,
                  part == tokens ? packing.rows : packing.row_bytes, static_cast<int>(i % size));
  });
}

struct Addend {
  // Null for none.
  const void* row;
  float weight;
};

// One column's sum. The addends are added as floats, in their order.
ROCSHMEM_INLINE Chunk sum_of(const Addend* list, u32 length, u32 column) {
  // The loads that a thread has in flight.
  constexpr u32 DEPTH = 8;
  float sums[8] = {};
  ROCSHMEM_NO_UNROLL
  for (u32 done = 0; done < length; done += DEPTH) {
    Chunk loaded[DEPTH] = {};
    for (u32 i = 0; i < DEPTH; ++i) {
      if (done + i < length)
        loaded[i] = Streamed::load(static_cast<const Chunk*>(list[done + i].row) + column);
    }
    for (u32 i = 0; i < DEPTH && done + i < length; ++i) {
      const float weight = list[done + i].weight;
      for (int j = 0; j < 8; ++j) sums[j] += weight * detail::bfloat16_in(loaded[i], j);
    }
  }
  Chunk result;
  for (size_t j = 0; j < 4; ++j)
    result.words[j] = detail::to_bfloat16s(sums[2 * j], sums[2 * j + 1]);
  return result;
}

// Fills `tokens` rows of `out`, each with the sum of its `width` `addend(token, i)`s.
template <class Find>
ROCSHMEM_INLINE void sum_rows(char* out, u32 row_bytes, u32 tokens, u32 width, Find addend) {
  __shared__ Addend addends[MOST_THREADS];
  __shared__ u32 lengths[MOST_THREADS];
  const u32 chunks = row_bytes / sizeof(Chunk);
  const u32 batch = MOST_THREADS / width;
  ROCSHMEM_NO_UNROLL
  for (u32 first = 0; first < tokens; first += batch) {
    const u32 count = least(tokens - first, batch);
    for_each(count * width, [&](u32 i) { addends[i] = addend(first + i / width, i % width); });
    Block::sync();
    for_each(count, [&](u32 token) {
      Addend* list = addends + size_t{token} * width;
      u32 length = 0;
      ROCSHMEM_NO_UNROLL
      for (u32 i = 0; i < width; ++i) {
        if (list[i].row != nullptr) list[length++] = list[i];
      }
      lengths[token] = length;
    });
    Block::sync();
    for_each(count * chunks, [&](u32 at) {
      Cached::store(
          reinterpret_cast<Chunk*>(out) + size_t{first} * chunks + at,
          sum_of(addends + size_t{at / chunks} * width, lengths[at / chunks], at % chunks));
    });
    Block::sync();
  }
}

}  // namespace rocshmem::experts
