// Both ways of finding a peer's heap start from a marked address, which shows in the instructions
// unless the lookup is gone. So does the context's number, which only the network reads.
#include <rocshmem/device.hpp>

using namespace rocshmem;

// The host compiler would otherwise pass the context, marks and all, to functions of its choice.
#if !defined(__CUDACC__) && !defined(__HIP__)
#undef __global__
#define __global__ __attribute__((flatten))
#endif

extern "C" __global__ void reach_peer(Context<> ctx, uint64_t* words, uint64_t* local, int pe) {
  ctx.data.window = 0x5eed0000;
  ctx.data.peer_heaps = 0x7ab1e000;
  ctx.data.id = 0x1a9e0;
  p(ctx, words, g(ctx, words + 1, pe), pe);
  get<Wave>(ctx, local, words, 2, pe);
  put_signal<Block>(ctx, words, local, 2, words + 2, 1, SignalOp::Add, pe);
  atomic_add(ctx, words, 1, pe);
  send(ctx, reinterpret_cast<Packet*>(words), local, 1, 1, pe);
  barrier<Block>(ctx);
}
