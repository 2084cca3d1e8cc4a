// One call of each family. It includes nothing else, so it suits the run-time compilers too.
#define PI 3

#include <rocshmem/blocks/halo.hpp>
#include <rocshmem/blocks/window.hpp>
#include <rocshmem/device.hpp>

static_assert(PI == 3, "the headers have this name too, and must leave the program's macro");

using namespace rocshmem;

extern "C" __global__ void every_family(Context<> ctx, float* remote, float* local, uint64_t* words,
                                        Packet* mailbox, size_t count, int pe) {
  put<Block>(ctx, remote, local, count, pe);
  iget<Wave>(ctx, local, remote, 2, 3, count, pe);
  p(ctx, remote, g(ctx, local, pe) + atomic_fetch_add(ctx, local, 1.0F, pe), pe);
  put_signal(ctx, remote, local, 1, words, 1, SignalOp::Add, pe);
  size_t found[2];
  wait_until_some(ctx, words, 2, found, nullptr, Cmp::Ge, 1);
  set_lock(ctx, words + 2);
  send(ctx, mailbox, local, 1, 1, pe);
  clear_lock(ctx, words + 2);
  quiet<Block>(ctx);
  put_bulk(ctx, remote, local, count, 1, dynamic_shared<char>(), 4096);
  reduce<Block>(team_world(ctx), remote, local, count, Max{});
}
