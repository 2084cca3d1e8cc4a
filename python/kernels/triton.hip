// The device library as `extern "C"` functions, which rocshmem.triton calls.
//
// A Triton program is a block, and all its threads make a call that has scalar arguments. So these
// are block calls. What one thread must do, the first does. It alone has the result, the others get
// 0, and the Triton side shares it out. Nothing here may use shared memory: Triton counts on having
// all of it, and on its alignment.
//
// Every argument and result is a 64-bit integer. `context` is the address of a bound context.

// Triton 3.6 cannot assemble a call through a pointer for AMD GPUs.
#define ROCSHMEM_CALLS_DIRECTLY
#include <rocshmem/device.hpp>

using namespace rocshmem;
using detail::Purpose;

namespace {

// A copy that is bound changes only in its heap size, whose older values stay valid.
ROCSHMEM_INLINE Context<> context_at(uint64_t address) {
  constexpr size_t WORDS = sizeof(Context<>) / sizeof(uint64_t);
  struct {
    uint64_t words[WORDS];
  } copy;
#pragma unroll
  for (size_t i = 0; i < WORDS; ++i)
    copy.words[i] = vendor::load_constant_if(true, reinterpret_cast<uint64_t*>(address) + i, 0);
  return __builtin_bit_cast(Context<>, copy);
}

template <class T = unsigned char>
ROCSHMEM_INLINE T* at(uint64_t address) {
  return reinterpret_cast<T*>(address);
}

// The block's first Group makes `call`. The barriers put it after all of the block's earlier
// accesses and before its later ones, so that its release or acquire is the whole program's.
template <class Group = Thread, class Call>
ROCSHMEM_INLINE uint64_t by_first(Call call) {
  detail::sync_stores<Block>();
  uint64_t result = 0;
  if (Block::rank() < Group::size()) result = call();
  Block::sync();
  return result;
}

template <bool blocking>
ROCSHMEM_INLINE uint64_t put_with_signal(uint64_t context, uint64_t dest, uint64_t source,
                                         uint64_t bytes, uint64_t signal, uint64_t value,
                                         uint64_t op, uint64_t pe) {
  const Context<> ctx = context_at(context);
  const auto how = static_cast<SignalOp>(op);
  // For so few bytes the block's form takes a vote, which on AMD GPUs needs shared memory.
  if (bytes - 1 < sizeof(uint64_t)) {
    constexpr bool MAY_BE_LONE = !detail::strict::COMPILED;
    detail::sync_stores<Block>();
    // Before the branch, this load overlaps the context's.
    detail::LoneWord<unsigned char> word(at(source), MAY_BE_LONE ? bytes : 0);
    word.bits = vendor::opaque(word.bits);
    if (Block::rank() == 0 &&
        !(MAY_BE_LONE && detail::try_to_put_lone_word(ctx, at(dest), word, at<uint64_t>(signal),
                                                      value, how, static_cast<int>(pe)))) {
      detail::copy_and_signal<Thread, blocking>(
          ctx, at(dest), at(source), bytes, at<uint64_t>(signal), value, how, static_cast<int>(pe));
    }
    Block::sync();
    return 0;
  }
  detail::put_and_signal<Block, blocking>(ctx, at(dest), at(source), bytes, at<uint64_t>(signal),
                                          value, how, static_cast<int>(pe));
  return 0;
}

// A float travels as its bits. `purpose` is that of the operations that have a form with no result.
template <class Word, Purpose purpose>
ROCSHMEM_INLINE uint64_t atomic_on(uint64_t context, uint64_t word, uint64_t op, uint64_t value,
                                   uint64_t compare, uint64_t order, uint64_t pe) {
  return by_first([&]() -> uint64_t {
    const Context<> ctx = context_at(context);
#define ROCSHMEM_CASE(name, purpose)                                               \
  case abi::AtomicOp::name:                                                        \
    return detail::atomic<abi::AtomicOp::name, purpose>(                           \
        ctx, at<Word>(word), static_cast<Word>(value), static_cast<Word>(compare), \
        static_cast<int>(pe), static_cast<Order>(order))
    switch (static_cast<abi::AtomicOp>(op)) {
      ROCSHMEM_CASE(Fetch, Purpose::Fetch);
      ROCSHMEM_CASE(Set, Purpose::Update);
      ROCSHMEM_CASE(Swap, Purpose::Fetch);
      ROCSHMEM_CASE(CompareSwap, Purpose::Fetch);
      ROCSHMEM_CASE(Add, purpose);
      ROCSHMEM_CASE(FloatAdd, purpose);
      ROCSHMEM_CASE(And, purpose);
      ROCSHMEM_CASE(Or, purpose);
      ROCSHMEM_CASE(Xor, purpose);
      default: return 0;
    }
#undef ROCSHMEM_CASE
  });
}

template <class T>
ROCSHMEM_INLINE uint64_t wait_on(uint64_t context, uint64_t word, uint64_t cmp, uint64_t value) {
  return by_first([&] {
    return detail::await_in_group<Thread>(context_at(context), at<T>(word), static_cast<Cmp>(cmp),
                                          static_cast<T>(value))
        .value;
  });
}

template <class T>
ROCSHMEM_INLINE uint64_t test_on(uint64_t context, uint64_t word, uint64_t cmp, uint64_t value) {
  return by_first([&] {
    return test(context_at(context), at<T>(word), static_cast<Cmp>(cmp), static_cast<T>(value));
  });
}

}  // namespace

// interpreter.cpp also lists each call in its table.
#ifndef ROCSHMEM_CALL
#define ROCSHMEM_CALL(name, ...) \
  extern "C" __device__ __attribute__((used)) uint64_t rocshmem_triton_##name(__VA_ARGS__)
#endif

ROCSHMEM_CALL(my_pe, uint64_t context) { return context_at(context).my_pe(); }
ROCSHMEM_CALL(n_pes, uint64_t context) { return context_at(context).n_pes(); }

ROCSHMEM_CALL(is_mapped, uint64_t context, uint64_t pe) {
  const Context<> ctx = context_at(context);
  return detail::exists(ctx.data, static_cast<int>(pe)) &&
         detail::is_mapped(ctx, static_cast<int>(pe));
}

// What to add to an address to get `ptr` of it. Triton keeps a sum's alignment, and not a result's.
ROCSHMEM_CALL(peer_distance, uint64_t context, uint64_t address, uint64_t pe) {
  const Context<> ctx = context_at(context);
  // A null pointer would crash the interpreter. A GPU may make this pure call where none is due.
  if (vendor::THREADS_TAKE_TURNS && ptr(ctx, at(address), ctx.my_pe()) == nullptr)
    detail::admit(ctx.data, abi::Operation::Get, at(address), 1, ctx.my_pe());
  return detail::address_of(ptr(ctx, at(address), static_cast<int>(pe))) - address;
}

#define ROCSHMEM_TRANSFER(name)                                                                    \
  ROCSHMEM_CALL(name, uint64_t context, uint64_t dest, uint64_t source, uint64_t bytes,            \
                uint64_t pe) {                                                                     \
    rocshmem::name<Block>(context_at(context), at(dest), at(source), bytes, static_cast<int>(pe)); \
    return 0;                                                                                      \
  }
ROCSHMEM_TRANSFER(put)
ROCSHMEM_TRANSFER(put_nbi)
ROCSHMEM_TRANSFER(get)
ROCSHMEM_TRANSFER(get_nbi)

#define ROCSHMEM_PUT_SIGNAL(name, blocking)                                                \
  ROCSHMEM_CALL(name, uint64_t context, uint64_t dest, uint64_t source, uint64_t bytes,    \
                uint64_t signal, uint64_t value, uint64_t op, uint64_t pe) {               \
    return put_with_signal<blocking>(context, dest, source, bytes, signal, value, op, pe); \
  }
ROCSHMEM_PUT_SIGNAL(put_signal, true)
ROCSHMEM_PUT_SIGNAL(put_signal_nbi, false)

ROCSHMEM_CALL(signal, uint64_t context, uint64_t signal, uint64_t value, uint64_t op, uint64_t pe) {
  return by_first([&] {
    detail::admit_and_signal(context_at(context), at<uint64_t>(signal), value,
                             static_cast<SignalOp>(op), static_cast<int>(pe));
    return 0;
  });
}

#define ROCSHMEM_ATOMIC(name, Word, purpose)                                        \
  ROCSHMEM_CALL(name, uint64_t context, uint64_t word, uint64_t op, uint64_t value, \
                uint64_t compare, uint64_t order, uint64_t pe) {                    \
    return atomic_on<Word, purpose>(context, word, op, value, compare, order, pe);  \
  }
ROCSHMEM_ATOMIC(fetch_32, uint32_t, Purpose::Fetch)
ROCSHMEM_ATOMIC(fetch_64, uint64_t, Purpose::Fetch)
ROCSHMEM_ATOMIC(update_32, uint32_t, Purpose::Update)
ROCSHMEM_ATOMIC(update_64, uint64_t, Purpose::Update)

#define ROCSHMEM_WAITS(type)                                                                  \
  ROCSHMEM_CALL(wait_##type, uint64_t context, uint64_t word, uint64_t cmp, uint64_t value) { \
    return wait_on<type##_t>(context, word, cmp, value);                                      \
  }                                                                                           \
  ROCSHMEM_CALL(test_##type, uint64_t context, uint64_t word, uint64_t cmp, uint64_t value) { \
    return test_on<type##_t>(context, word, cmp, value);                                      \
  }
ROCSHMEM_WAITS(int32)
ROCSHMEM_WAITS(uint32)
ROCSHMEM_WAITS(int64)
ROCSHMEM_WAITS(uint64)

ROCSHMEM_CALL(job_failed, uint64_t context) {
  return by_first([&] { return job_failed(context_at(context)); });
}

ROCSHMEM_CALL(fence, uint64_t context) {
  fence<Block>(context_at(context));
  return 0;
}

ROCSHMEM_CALL(quiet, uint64_t context) {
  quiet<Block>(context_at(context));
  return 0;
}

// A wave's barrier, since a block's takes a vote.
ROCSHMEM_CALL(barrier, uint64_t context) {
  return by_first<Wave>([&] { return static_cast<bool>(barrier<Wave>(context_at(context))); });
}
