// Halos and windows, from a user's kernel.
#include <rocshmem/blocks/halo.hpp>
#include <rocshmem/blocks/window.hpp>

#include "common.hpp"

using namespace rocshmem::blocks;

// The first `count` elements go to the next PE, where they follow its own. A receiver with a delay
// lets its sender get as far ahead as it can.
extern "C" __global__ void halo_rounds(TEST_PARAMETERS, Halo<uint64_t> halo, uint64_t* field,
                                       uint32_t count, uint32_t receives, uint32_t rounds,
                                       uint32_t delay) {
  for (uint32_t round = 0; round < rounds; ++round) {
    for (uint32_t i = threadIdx.x; i < count; i += blockDim.x) {
      field[i] = stamp(ctx.my_pe(), 0, round, i);
    }
    if (!send_halo(ctx, halo, field)) return;
    for (uint32_t poll = 0; poll < delay; ++poll) vendor::relax(poll + vendor::jitter() % 2);
    if (!receive_halo(ctx, halo, field)) return;
    for (uint32_t i = threadIdx.x; i < receives; i += blockDim.x) {
      CHECK_EQUAL(field[count + i], stamp(ring(ctx, -1), 0, round, i));
    }
    __syncthreads();
  }
}

// PE p has slots 2p and 2p + 1, whose first word is a counter. The second passes through the next
// PE's first slot into its second, from which it is read back.
extern "C" __global__ void window_calls(TEST_PARAMETERS, Window window, uint32_t increments) {
  const auto slot = [&](int steps, int which) {
    return find_slot(window, uint64_t{2} * ring(ctx, steps) + which);
  };
  CHECK(!find_slot(window, UINT64_MAX));
  CHECK_EQUAL(slot(1, 0).pe(), ring(ctx, 1));
  CHECK_EQUAL(slot(1, 1).size(), 16 + size_t{8} * ring(ctx, 1));
  uint64_t word = stamp(ctx.my_pe(), 0, 0, 0);
  CHECK(put_slot(ctx, slot(1, 0), 8, &word, sizeof word));
  CHECK(wait_slot(ctx, slot(0, 0), 0, 1));
  CHECK(copy_slot(ctx, slot(1, 1), 8, slot(0, 0), 8, sizeof word));
  CHECK(wait_slot(ctx, slot(0, 1), 0, 1));
  CHECK(get_slot(ctx, &word, slot(0, 1), 8, sizeof word));
  CHECK_EQUAL(word, stamp(ring(ctx, -2), 0, 0, 0));

  const Slot shared = find_slot(window, 1);
  auto* counter = reinterpret_cast<uint64_t*>(shared.data());
  for (uint32_t i = 0; i < increments && set_lock(ctx, shared.lock()); ++i) {
    const uint64_t seen = g(ctx, counter, shared.pe());
    vendor::relax(256);
    p(ctx, counter, seen + 1, shared.pe());
    clear_lock(ctx, shared.lock());
  }
  CHECK(destroy_slot(ctx, slot(1, 0)));
}

extern "C" __global__ void window_put(TEST_PARAMETERS, Window window, uint64_t key,
                                      uint64_t offset) {
  put_slot(ctx, find_slot(window, key), offset, &key, sizeof key);
}

extern "C" __global__ void append_digit(TEST_PARAMETERS, uint64_t* number, uint64_t digit) {
  *number = *number * 10 + digit;
}

// Two threads wait at different barriers, which is an error of its stream on the CPU back end.
extern "C" __global__ void deadlock() {
  if (threadIdx.x == 0) {
    Wave::sync();
  } else {
    Block::sync();
  }
}
