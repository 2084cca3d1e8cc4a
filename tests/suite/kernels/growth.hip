// Operations on an allocation that lies beyond the context's snapshot of the heap's size.
#include "common.hpp"

namespace {

constexpr size_t COUNT = 64;
constexpr size_t STRIDE = 2;
constexpr size_t MOST_PES = 1024;

// What the kernel makes of the allocation.
struct Grown {
  Packet mailbox[COUNT];
  uint64_t source[COUNT], put_by_block[COUNT], put_by_thread[COUNT], got[COUNT], signalled[COUNT];
  uint64_t strided[STRIDE * COUNT], got_strided[COUNT], received[COUNT];
  uint64_t broadcast[COUNT], sums[COUNT], collected[MOST_PES];
  uint64_t value, lone_payload, through_pointer, counter, signal, lock, locked;
};
static_assert(sizeof(Grown) <= 4096 * sizeof(uint64_t));

// The word at `index` of PE `pe`'s source.
ROCSHMEM_INLINE uint64_t source_word(int pe, size_t index) { return stamp(pe, 0, 0, index); }

ROCSHMEM_INLINE void use_as_thread(const Context<>& ctx, Verdict* verdict, Grown* grown) {
  const int next = ring(ctx, 1);
  p(ctx, &grown->value, grown->source[1], next);
  CHECK_EQUAL(g(ctx, grown->source + 2, next), source_word(next, 2));
  put(ctx, grown->put_by_thread, grown->source, COUNT, next);
  CHECK_EQUAL(atomic_fetch_add(ctx, &grown->counter, 5, next), 0);
  CHECK_EQUAL(atomic_fetch(ctx, &grown->counter, next), 5);
  put_signal(ctx, &grown->lone_payload, grown->source + 3, 1, &grown->signal, 1, SignalOp::Add,
             next);
  signal_add(ctx, &grown->signal, 1, next);

  uint64_t* own = ptr(ctx, &grown->through_pointer, ctx.my_pe());
  CHECK(own != nullptr);
  if (own != nullptr) *own = 1;

  CHECK(set_lock(ctx, &grown->lock));
  p(ctx, &grown->locked, g(ctx, &grown->locked, 0) + 1, 0);
  clear_lock(ctx, &grown->lock);
}

ROCSHMEM_INLINE void use_as_block(const Context<>& ctx, Verdict* verdict, Grown* grown) {
  const int next = ring(ctx, 1);
  put<Block>(ctx, grown->put_by_block, grown->source, COUNT, next);
  get<Block>(ctx, grown->got, grown->source, COUNT, next);
  iput<Block>(ctx, grown->strided, grown->source, STRIDE, 1, COUNT, next);
  iget<Block>(ctx, grown->got_strided, grown->source, 1, STRIDE, COUNT / STRIDE, next);
  put_signal<Block>(ctx, grown->signalled, grown->source, COUNT, &grown->signal, 1, SignalOp::Add,
                    next);
  send<Block>(ctx, grown->mailbox, grown->source, COUNT, 1, next);
  CHECK(receive<Block>(ctx, grown->received, grown->mailbox, COUNT, 1));
  // Two signals come from the last PE's first thread, and one from its block.
  CHECK(wait_until<Block>(ctx, &grown->signal, Cmp::Eq, 3));
  CHECK(test(ctx, &grown->signal, Cmp::Eq, 3));

  CHECK(broadcast<Block>(ctx, grown->broadcast, grown->source, COUNT, 0));
  CHECK(reduce<Block>(ctx, grown->sums, grown->source, COUNT, Sum{}));
  CHECK(collect<Block>(ctx, grown->collected, grown->source, 1, MOST_PES));
}

ROCSHMEM_INLINE void check_results(const Context<>& ctx, Verdict* verdict, const Grown* grown) {
  const int last = ring(ctx, -1);
  const int next = ring(ctx, 1);
  ROCSHMEM_NO_UNROLL
  for (size_t i = Block::rank(); i < COUNT; i += Block::size()) {
    CHECK_EQUAL(grown->put_by_block[i], source_word(last, i));
    CHECK_EQUAL(grown->put_by_thread[i], source_word(last, i));
    CHECK_EQUAL(grown->signalled[i], source_word(last, i));
    CHECK_EQUAL(grown->strided[STRIDE * i], source_word(last, i));
    CHECK_EQUAL(grown->received[i], source_word(last, i));
    CHECK_EQUAL(grown->got[i], source_word(next, i));
    CHECK_EQUAL(grown->got_strided[i], i < COUNT / STRIDE ? source_word(next, STRIDE * i) : 0);
    CHECK_EQUAL(grown->broadcast[i], source_word(0, i));
    uint64_t sum = 0;
    for (int pe = 0; pe < ctx.n_pes(); ++pe) sum += source_word(pe, i);
    CHECK_EQUAL(grown->sums[i], sum);
  }
  if (Block::rank() != 0) return;
  for (int pe = 0; pe < ctx.n_pes(); ++pe) CHECK_EQUAL(grown->collected[pe], source_word(pe, 0));
  CHECK_EQUAL(grown->value, source_word(last, 1));
  CHECK_EQUAL(grown->lone_payload, source_word(last, 3));
  CHECK_EQUAL(grown->counter, 5);
  CHECK_EQUAL(grown->through_pointer, 1);
  CHECK_EQUAL(grown->locked, ctx.my_pe() == 0 ? ctx.n_pes() : 0);
}

}  // namespace

// One block. It sets `inbox[1]` to say that it runs. The host then grows the heap, and answers in
// `inbox[0]` with the address of 4096 zeroed words in the new part.
extern "C" __global__ void use_grown_heap(TEST_PARAMETERS, uint64_t* inbox) {
  if (Block::rank() == 0) signal_set(ctx, inbox + 1, 1, ctx.my_pe());
  const Waited<uint64_t> address = signal_wait_until<Block>(ctx, inbox, Cmp::Ne, 0);
  if (!address) return;
  // Otherwise the test would pass without a second look at the heap's size.
  CHECK(address.value - ctx.data.heap >= ctx.data.heap_size);

  auto* grown = reinterpret_cast<Grown*>(address.value);
  for (size_t i = Block::rank(); i < COUNT; i += Block::size())
    grown->source[i] = source_word(ctx.my_pe(), i);
  CHECK(barrier<Block>(ctx));
  if (Block::rank() == 0) use_as_thread(ctx, verdict, grown);
  use_as_block(ctx, verdict, grown);
  CHECK(barrier<Block>(ctx));
  check_results(ctx, verdict, grown);
}
