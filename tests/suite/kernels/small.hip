// Built several times, for different policies and wave widths.
#include "common.hpp"

// Takes no context from its caller.
ROCSHMEM_INLINE void greet_next(uint64_t* inbox) {
  const Context<>& ctx = default_context();
  signal_set(ctx, inbox, stamp(ctx.my_pe(), ring(ctx, 1), 0, Wave::width()), ring(ctx, 1));
}

extern "C" {

__global__ void greet(TEST_PARAMETERS, uint64_t* inbox) { greet_next(inbox); }

// Every block says that it runs, and waits until the gate has that many.
__global__ void gather_at_gate(TEST_PARAMETERS, uint64_t* gate, uint64_t blocks) {
  if (Block::rank() == 0) atomic_inc(ctx, gate, ctx.my_pe());
  CHECK(wait_until<Block>(ctx, gate, Cmp::Ge, blocks));
}

}  // extern "C"
