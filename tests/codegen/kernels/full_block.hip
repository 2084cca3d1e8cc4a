// Three collectives in a kernel without launch bounds. The suite launches it with 1024 threads.
#include <rocshmem/device.hpp>

using namespace rocshmem;

extern "C" __global__ void three_collectives(Team<> team, float* exchanged, float* sums,
                                             const float* source, size_t portion) {
  barrier<Block>(team);
  reduce<Block>(team, sums, source, portion * team.n_pes(), Sum{});
  alltoall<Block>(team, exchanged, sums, portion);
}
