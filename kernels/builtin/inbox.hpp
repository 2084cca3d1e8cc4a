// An inbox has a header and a row for each member of a small team. A row is zero until data arrive,
// no word that is sent is zero, and the receiver zeroes what it has read. So floats need no flag,
// and no fence.
#pragma once

#include <rocshmem/device.hpp>

namespace rocshmem::detail {

// A chunk's form in a row. In each 8-byte word the low half is complemented, and is at least 1: a
// half of all ones holds NaNs, and becomes others.
ROCSHMEM_INLINE Chunk encode(Chunk chunk) {
  for (int i = 0; i < 4; i += 2) chunk.words[i] = ~smaller(chunk.words[i], UINT32_MAX - 1);
  return chunk;
}
ROCSHMEM_INLINE Chunk decode(const Chunk& chunk) {
  return {{~chunk.words[0], chunk.words[1], ~chunk.words[2], chunk.words[3]}};
}
// Each of the two words is stored atomically, and the pair is not.
ROCSHMEM_INLINE bool has_arrived(const Chunk& chunk) {
  return smaller(chunk.words[0], chunk.words[2]) != 0;
}

// Waits until the world's `pe` has changed a word. False if the job has failed.
ROCSHMEM_OUT_OF_LINE bool await_change(const uint64_t* word, uint64_t old, abi::State* state,
                                       const abi::SyncWords* own, const abi::SyncWords* theirs,
                                       int pe) {
  return spin_until(
      state, [&] { return vendor::load(word) != old; },
      [&] { return awaited_member(own, Operation::Reduce, pe); },
      [&] { compare_calls(state, &own->call, &theirs->call, [&] { return pe; }); });
}

// One thread's waits for mapped members. All but the first polls are out of line, which keeps a
// short kernel's code together.
template <class Ctx>
struct Poller {
  const Ctx& team;
  bool has_failed = false;

  // Whether to poll again after so many `polls` in vain, the last of which found `old` at `word`.
  ROCSHMEM_INLINE bool goes_on(uint32_t polls, const void* word, uint64_t old, int pe) {
    if (has_failed) return false;
    vendor::relax(polls);
    if (__builtin_expect(polls < POLLS_PER_CHECK, 1)) return true;
    const abi::SyncWords* words = sync_words(team);
    has_failed = !await_change(static_cast<const uint64_t*>(word), old, state_of(team.data), words,
                               on_peer(team, words, pe), world_pe(team.data, pe));
    return !has_failed;
  }

  // Gives the word's last value.
  template <class IsDone>
  ROCSHMEM_INLINE uint64_t await(const uint64_t* word, int pe, IsDone is_done) {
    ROCSHMEM_NO_UNROLL
    for (uint32_t polls = 0;; ++polls) {
      const uint64_t seen = vendor::load(word);
      if (is_done(seen) || !goes_on(polls, word, seen, pe)) return seen;
    }
  }
};

}  // namespace rocshmem::detail
