// Several groups of one PE in a team's collectives.
#include "common.hpp"

extern "C" {

// A mistake, unless there is one block. Block i sums the i-th `count` words.
__global__ void sum_in_every_block(TEST_PARAMETERS, uint32_t* words, size_t count) {
  words += blockIdx.x * count;
  reduce<Block>(ctx, words, words, count, Sum{});
}

// A mistake, unless there is one thread.
__global__ void barrier_in_every_thread(TEST_PARAMETERS) { barrier<Thread>(ctx); }

// Each block waits until `turn`, which starts at 0, gives it the team. Another of its threads than
// the first passes the team on.
__global__ void blocks_take_turns(TEST_PARAMETERS, uint64_t* turn, uint32_t* word, uint32_t turns) {
  for (uint32_t own = blockIdx.x; own < turns; own += gridDim.x) {
    if (!wait_until<Block>(ctx, turn, Cmp::Eq, own)) return;
    if (Block::rank() == 0) *word = own;
    reduce<Block>(ctx, word, word, 1, Sum{});
    if (Block::rank() != Block::size() / 2) continue;
    CHECK_EQUAL(*word, uint64_t{own} * ctx.n_pes());
    signal_add(ctx, turn, 1, ctx.my_pe());
    quiet(ctx);
  }
}

}  // extern "C"
