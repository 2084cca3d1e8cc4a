// One call of each kind that statistics count.
#include "common.hpp"

// `words` has 16 elements. As in statistics.rs.
extern "C" __global__ void make_traffic(TEST_PARAMETERS, const Team<> team, uint64_t* words) {
  const int next = ring(team, 1);
  put<Block>(team, words, words + 8, 3, next);
  get<Block>(team, words + 12, words + 8, 2, next);
  if (Block::rank() < 2) atomic_inc(team, words + 4, next);
  if (Block::rank() == 0) signal_add(team, words + 5, 1, next);
  barrier<Block>(team);
  broadcast<Block>(team, words, words + 8, 4, 0);
}
