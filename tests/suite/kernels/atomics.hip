// Atomics: what each one does, and that none is lost.
#include "common.hpp"

enum class Op : uint32_t { Fetch, Swap, Inc, Add, CompareSwap, And, Or, Xor };
enum class Form : uint32_t { Plain, Fetching, Nbi };

template <class T>
struct Step {
  T operand;
  T compare;
  Op op;
  Order order;
};

#define IN_FORM(plain, fetching, ...)                                                  \
  if (form == Form::Plain) plain(ctx, word, __VA_ARGS__, step.order);                  \
  if (form == Form::Fetching) *fetched = fetching(ctx, word, __VA_ARGS__, step.order); \
  if (form == Form::Nbi) fetching##_nbi(ctx, fetched, word, __VA_ARGS__, step.order);

template <class T>
ROCSHMEM_INLINE void take_step(const Context<>& ctx, Form form, Step<T> step, T* word, T* fetched) {
  const int pe = ring(ctx, 1);
  if (step.op == Op::Fetch) {
    IN_FORM(atomic_fetch, atomic_fetch, pe)
  }
  if (step.op == Op::Swap) {
    IN_FORM(atomic_set, atomic_swap, step.operand, pe)
  }
  if (step.op == Op::Inc) {
    IN_FORM(atomic_inc, atomic_fetch_inc, pe)
  }
  if (step.op == Op::Add) {
    IN_FORM(atomic_add, atomic_fetch_add, step.operand, pe)
  }
  if constexpr (std::is_integral_v<T>) {
    if (step.op == Op::CompareSwap) {
      IN_FORM(atomic_compare_swap, atomic_compare_swap, step.compare, step.operand, pe)
    }
    if (step.op == Op::And) {
      IN_FORM(atomic_and, atomic_fetch_and, step.operand, pe)
    }
    if (step.op == Op::Or) {
      IN_FORM(atomic_or, atomic_fetch_or, step.operand, pe)
    }
    if (step.op == Op::Xor) {
      IN_FORM(atomic_xor, atomic_fetch_xor, step.operand, pe)
    }
  }
}

// Step i works on the middle one of three words of its own.
#define STEPS_KERNEL(name, T)                                                                     \
  extern "C" __global__ void name(TEST_PARAMETERS, Form form, const Step<T>* steps, size_t count, \
                                  Pointer<T> words, Pointer<T> fetched) {                         \
    for (size_t i = Block::rank(); i < count; i += Block::size())                                 \
      take_step(ctx, form, steps[i], words + 3 * i + 1, fetched + i);                             \
    quiet(ctx);                                                                                   \
  }
STEPS_KERNEL(steps_i32, int32_t)
STEPS_KERNEL(steps_u64, uint64_t)
STEPS_KERNEL(steps_f32, float)
STEPS_KERNEL(steps_f64, double)

struct Counters {
  int64_t wide;
  double wide_float;
  uint32_t narrow;
  float narrow_float;
};

extern "C" {

// Each thread draws `rounds` tickets, and adds as often to the other counters.
__global__ void count_up(TEST_PARAMETERS, Counters* counters, int64_t* tickets, size_t rounds,
                         int owner) {
  tickets += Place<Thread>::in_grid() * rounds;
  for (size_t round = 0; round < rounds; ++round) {
    tickets[round] = atomic_fetch_inc(ctx, &counters->wide, owner);
    atomic_add(ctx, &counters->wide_float, 1, owner);
    atomic_add(ctx, &counters->narrow_float, 1, owner);
    if (Block::rank() != 0) {
      atomic_inc(ctx, &counters->narrow, owner);
      continue;
    }
    uint32_t guess = 0;
    for (bool done = false; !done && !job_failed(ctx);) {
      const uint32_t seen = atomic_compare_swap(ctx, &counters->narrow, guess, guess + 1, owner);
      done = seen == guess;
      guess = seen;
    }
  }
  quiet(ctx);
}

// Block 0 keeps storing to one half of this PE's pair, while the previous PE's block 1 counts the
// other half up to `total`.
__global__ void store_beside_atomics(TEST_PARAMETERS, uint32_t* counted, uint32_t* stored,
                                     uint32_t total) {
  if (blockIdx.x == 1) {
    for (uint32_t i = 0; i < total; ++i)
      CHECK_EQUAL(atomic_fetch_inc(ctx, counted, ring(ctx, 1)), i);
    return;
  }
  volatile uint32_t* own = stored;
  for (uint32_t value = 0; !test(ctx, counted, Cmp::Eq, total); ++value) {
    CHECK_EQUAL(*own, value);
    *own = value + 1;
  }
}

}  // extern "C"
