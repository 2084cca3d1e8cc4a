#include <rocshmem/device.hpp>

using namespace rocshmem;

// Sends `outbox` to the next PE, and waits for the previous PE's.
extern "C" __global__ void pass_on(Context<> ctx, int* inbox, const int* outbox, size_t count,
                                   uint64_t* arrived) {
  const int next = (ctx.my_pe() + 1) % ctx.n_pes();
  put_signal<Block>(ctx, inbox, outbox, count, arrived, 1, SignalOp::Set, next);
  wait_until<Block>(ctx, arrived, Cmp::Eq, 1);
}
