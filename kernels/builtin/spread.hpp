// A collective of mapped members as one kernel of many blocks, none of which need be resident
// together with another.
//
//   1. Block 0 enters the call and runs its first barrier. The others watch that barrier's flags.
//   2. Each block moves its part of the data, releases, and adds 1 to SyncWords::finished.
//   3. The block that finishes last runs the second barrier, and ends the call.
//
// A watching block may be in the way of a kernel that a member needs in order to arrive, as when
// PEs share a GPU. So it gives up after a while, and marks its part in SyncWords::abandoned. Block
// 0 finishes only after the first barrier, so the last block can always move those parts.
#pragma once

#include <rocshmem/device.hpp>

namespace rocshmem::detail {

// What a block that gives up adds to `finished`, besides 1.
inline constexpr uint32_t GAVE_UP = 1 << 16;

// Whether a barrier is one flag from each member. If not, block 0 raises one more after it.
template <class Ctx>
ROCSHMEM_INLINE bool meets_directly(const Ctx& team) {
  return is_small(team) && is_mapped(team);
}

// How long the blocks of a short call wait for a late member.
inline constexpr uint32_t PATIENCE_MILLISECONDS = 10;

// Waits until `is_done(i)` for each i below `count`, for up to `milliseconds`.
template <class Ctx, class IsDone>
ROCSHMEM_INLINE bool watch(const Ctx& team, unsigned count, IsDone is_done, uint32_t milliseconds) {
  abi::State* state = state_of(team.data);
  uint64_t started = 0;
  bool gives_up = false;
  ROCSHMEM_NO_UNROLL
  for (unsigned i = Block::rank(); i < count && !gives_up; i += Block::size()) {
    for (uint32_t polls = 1; !gives_up && !is_done(i); ++polls) {
      vendor::relax(polls);
      if (polls % POLLS_PER_CHECK != 0) continue;
      const uint64_t now = vendor::clock_ticks();
      if (started == 0) started = now;
      gives_up = vendor::load(&state->failed) != 0 ||
                 now - started > uint64_t{milliseconds} * vendor::load(&state->clock_khz);
    }
  }
  return !Block::any(gives_up);
}

// Step 1, for a call of `bytes`. False if this block has given up, or the job has failed.
template <class Ctx>
ROCSHMEM_INLINE bool pass_first_barrier(Session<Block, Ctx>& session, size_t bytes) {
  const Ctx& team = session.team;
  session.hash_layout();
  const uint64_t mark = session.next_barrier();
  if (blockIdx.x != 0) {
    const abi::SyncWords* words = sync_words(team);
    const uint64_t* flags = meets_directly(team) ? words->arrivals : &words->parent;
    // The time is long enough that a lone block's for all parts adds little to it.
    const bool has_passed = watch(
        team, meets_directly(team) ? team.n_pes() : 1,
        [&](unsigned i) { return Session<Block, Ctx>::is_raised(flags + i, mark); },
        PATIENCE_MILLISECONDS + static_cast<uint32_t>(bytes >> 20));
    session.count_barrier();
    return has_passed;
  }
  const bool has_passed = session.meet(Entry::WithLayout);
  // Release: passes on what the barrier has acquired.
  if (has_passed && !meets_directly(team) && Block::rank() == 0)
    vendor::store_release(&sync_words(team)->parent, mark);
  return has_passed;
}

// Counts this block as finished, and gives the count with it.
ROCSHMEM_INLINE uint32_t finish_part(abi::SyncWords* words, bool has_moved) {
  sync_stores<Block>();
  uint32_t finished = has_moved ? 1 : 1 + GAVE_UP;
  if (Block::rank() == 0) {
    if (!has_moved)
      vendor::update_among_blocks<AtomicOp::Or>(words->abandoned + blockIdx.x / 32,
                                                1U << blockIdx.x % 32);
    // Release, for the block's part and its mark. The last block's next fence acquires them, and
    // releases them to the system.
    vendor::fence_among_blocks();
    finished += vendor::update_among_blocks<AtomicOp::Add>(&words->finished, finished);
  }
  return static_cast<uint32_t>(Block::first(finished));
}

// Takes the mark of one abandoned part, and gives its block; or the grid's size if none is left.
ROCSHMEM_INLINE unsigned take_abandoned(abi::SyncWords* words) {
  unsigned block = gridDim.x;
  if (Block::rank() == 0) {
    vendor::fence_acq_rel();  // Acquire: the marks, and what block 0 has seen of the members.
    ROCSHMEM_NO_UNROLL
    for (unsigned word = 0; word * 32 < gridDim.x && block == gridDim.x; ++word) {
      const uint32_t marks = vendor::load(words->abandoned + word);
      if (marks == 0) continue;
      const unsigned bit = 31 - vendor::leading_zeros(marks);
      vendor::store(words->abandoned + word, marks ^ 1U << bit);
      block = word * 32 + bit;
    }
  }
  return static_cast<unsigned>(Block::first(block));
}

template <class P>
ROCSHMEM_INLINE void run_spread(const P& plan) {
  const auto& team = plan.team;
  const Signature signature = plan.signature();
  Session<Block, std::decay_t<decltype(team)>> session(team, signature);
  if (!session.is_live()) {
    if (blockIdx.x == 0) session.finish();
    return;
  }
  abi::SyncWords* words = sync_words(team);
  if (blockIdx.x == 0) plan.template publish<Block>();
  bool may_move = pass_first_barrier(session, plan.bytes());

  // One loop for the block's own part and for abandoned ones, so that `move` is there once.
  uint32_t finished = 0;
  ROCSHMEM_NO_UNROLL
  for (unsigned block = blockIdx.x; block < gridDim.x; block = take_abandoned(words)) {
    Grid::act_as(block);
    if (may_move) plan.template move<Grid>();
    if (finished != 0) continue;
    finished = finish_part(words, may_move);
    if (finished % GAVE_UP != gridDim.x) return;
    if (finished < GAVE_UP) break;
    // The first barrier has been passed unless the job has failed.
    if (Block::rank() == 0) vendor::fence_acq_rel();  // Acquire: block 0 may have set `failed`.
    may_move = !Block::any(Block::rank() == 0 && vendor::load(&state_of(team.data)->failed) != 0);
  }
  if (Block::rank() == 0) vendor::store(&words->finished, 0U);
  session.meet();
  session.finish();
}

}  // namespace rocshmem::detail
