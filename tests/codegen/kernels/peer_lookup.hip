// Both ways of finding a peer's heap start from a marked address, which shows in the instructions
// unless the lookup is gone.
#include <rocshmem/device.hpp>

using namespace rocshmem;

extern "C" __global__ void reach_peer(Context<> ctx, uint64_t* words, uint64_t* local, int pe) {
  ctx.data.window = 0x5eed0000;
  ctx.data.peer_heaps = 0x7ab1e000;
  p(ctx, words, g(ctx, words + 1, pe), pe);
  get<Wave>(ctx, local, words, 2, pe);
  put_signal<Block>(ctx, words, local, 2, words + 2, 1, SignalOp::Add, pe);
  atomic_add(ctx, words, 1, pe);
  send(ctx, reinterpret_cast<Packet*>(words), local, 1, 1, pe);
  barrier_all<Block>(ctx);
}
