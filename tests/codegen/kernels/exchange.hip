// What a user writes: put with signal, then wait, at each scope.
#include <rocshmem/device.hpp>

using namespace rocshmem;

#define EXCHANGE(name, Group)                                                                    \
  extern "C" __global__ void name(Context<> ctx, float* dest, const float* source, size_t count, \
                                  uint64_t* signal, uint64_t step, int pe) {                     \
    put_signal<Group>(ctx, dest, source, count, signal, step, SignalOp::Set, pe);                \
    wait_until<Group>(ctx, signal, Cmp::Ge, step);                                               \
  }
EXCHANGE(exchange_thread, Thread)
EXCHANGE(exchange_wave, Wave)
EXCHANGE(exchange_block, Block)
