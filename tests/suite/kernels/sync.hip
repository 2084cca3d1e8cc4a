// Locks and barriers.
#include "common.hpp"

// Each thread increments a word of its own with a plain load and store if it is mapped, which
// only the lock makes safe. The test of a word that stays 0 lets others run in between.
template <class Group>
ROCSHMEM_INLINE void increment_under_lock(const Context<>& ctx, Verdict* verdict, uint64_t* lock,
                                          uint64_t* counts, const uint64_t* zero, uint32_t rounds) {
  const int owner = ctx.n_pes() - 1;
  uint64_t* word = counts + Group::rank();
  uint64_t* count = ptr(ctx, word, owner);
  for (uint32_t round = 0; round < rounds; ++round) {
    if (count != nullptr) cache(verdict, count);
    if (round % 4 == 3) {
      while (!try_lock<Group>(ctx, lock)) {
      }
    } else if (!set_lock<Group>(ctx, lock)) {
      return;
    }
    const uint64_t before = count != nullptr ? *count : g(ctx, word, owner);
    if (round % 2 == 0) CHECK(!test(ctx, zero, Cmp::Ne, 0));
    if (count != nullptr) {
      *count = before + 1;
    } else {
      p(ctx, word, before + 1, owner);
    }
    clear_lock<Group>(ctx, lock);
  }
}

template <class Group>
ROCSHMEM_INLINE void try_once(const Context<>& ctx, Verdict* verdict, uint64_t* lock,
                              bool is_free) {
  CHECK_EQUAL(try_lock<Group>(ctx, lock), is_free);
}

// `slots` has two halves, which the rounds use in turn, with a word for each thread of each PE.
// A barrier follows puts to every PE; a sync follows a local store, which every PE then gets.
template <class Group>
ROCSHMEM_INLINE void meet_often(const Context<>& ctx, Verdict* verdict, bool only_sync,
                                uint64_t* slots, uint32_t rounds) {
  const int me = ctx.my_pe();
  const int n = ctx.n_pes();
  const size_t size = Group::size();
  const size_t rank = Group::rank();
  const size_t other = size - 1 - rank;
  for (uint32_t round = 0; round < rounds; ++round) {
    uint64_t* half = slots + size * n * (round % 2);
    for (int pe = 0; pe < n; ++pe) cache(verdict, half + pe * size + other);
    if (only_sync) half[me * size + rank] = stamp(me, me, round, rank);
    for (int pe = 0; !only_sync && pe < n; ++pe)
      p(ctx, half + me * size + rank, stamp(me, pe, round, rank), pe);
    if (!(only_sync ? sync_all<Group>(ctx) : barrier_all<Group>(ctx))) return;
    for (int pe = n - 1; pe >= 0; --pe) {
      const uint64_t* slot = half + pe * size + other;
      CHECK_EQUAL(only_sync ? g(ctx, slot, pe) : *slot,
                  stamp(pe, only_sync ? pe : me, round, other));
    }
  }
}

extern "C" {

__global__ void count_under_lock(TEST_PARAMETERS, Scope scope, uint64_t* lock, uint64_t* counts,
                                 const uint64_t* zero, uint32_t rounds) {
  AT_SCOPE(scope, increment_under_lock, ctx, verdict, lock, counts, zero, rounds);
}

// For a stream that holds the lock.
__global__ void count_once(TEST_PARAMETERS, uint64_t* counts) {
  const int owner = ctx.n_pes() - 1;
  p(ctx, counts, g(ctx, counts, owner) + 1, owner);
}

__global__ void try_the_lock(TEST_PARAMETERS, Scope scope, uint64_t* lock, uint32_t is_free) {
  AT_SCOPE(scope, try_once, ctx, verdict, lock, is_free != 0);
}

__global__ void barriers(TEST_PARAMETERS, Scope scope, uint32_t only_sync, uint64_t* slots,
                         uint32_t rounds) {
  AT_SCOPE(scope, meet_often, ctx, verdict, only_sync != 0, slots, rounds);
}

}  // extern "C"
