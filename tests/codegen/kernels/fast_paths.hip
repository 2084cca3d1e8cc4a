// One operation a kernel. Reporting a bad call or a long wait has fences of its own, which would
// hide a missing one, so the arguments are constants that pass every check and no spin gets long.
#include <rocshmem/vendor.hpp>

namespace rocshmem::vendor {
ROCSHMEM_INLINE uint64_t never_reached() {
#if defined(__CUDACC__)
  __trap();
#endif
  __builtin_unreachable();
}
ROCSHMEM_INLINE uint64_t not_loaded(bool /*wanted*/, const uint64_t* /*address*/, uint64_t value) {
  return value;
}
template <class T>
ROCSHMEM_INLINE T as_it_is(T value) {
  return value;
}
template <abi::Operation>
ROCSHMEM_INLINE int as_it_is(int value) {
  return value;
}
}  // namespace rocshmem::vendor

// The slow part of a spin starts by reading the clock.
#define clock_ticks never_reached
// The peer is in the window, but the compiler cannot see through the assembly that finds it there.
#define load_constant_if not_loaded
// Lean code hides its values from the compiler, and has its long copies in other functions.
#define opaque as_it_is
#define distinct as_it_is
#define indirect as_it_is
#undef ROCSHMEM_OUT_OF_LINE
#define ROCSHMEM_OUT_OF_LINE __device__ inline
#include <rocshmem/device.hpp>

using namespace rocshmem;

namespace {

constexpr uint64_t HEAP = 1 << 21;
constexpr size_t BYTES = 1 << 16;
// Lean code copies so few in line.
constexpr size_t FEW_BYTES = 64;
constexpr int PEER = 1;

struct alignas(16) Aligned {
  float values[4];
};

ROCSHMEM_INLINE Context<> known(Context<> ctx) {
  ctx.data.my_pe = 0;
  ctx.data.n_pes = 2;
  ctx.data.heap = HEAP;
  ctx.data.heap_size = HEAP;
  ctx.data.agent = static_cast<uint32_t>(abi::Agent::Caller);
  ctx.data.window |= HEAP;  // Not 0, so the peer is mapped.
  ctx.data.window_stride = 0;
  ctx.data.window_first = 0;
  ctx.data.window_count = 2;
  ctx.data.uses_network = 0;
  ctx.data.needs_flush = 0;
  return ctx;
}

template <class T>
ROCSHMEM_INLINE T* array() {
  return reinterpret_cast<T*>(HEAP);
}

ROCSHMEM_INLINE uint64_t* word() { return reinterpret_cast<uint64_t*>(HEAP + BYTES); }

// A context whose calls need only NetworkOff's code.
struct InLine {
  static constexpr bool has_ipc = true;
  static constexpr bool has_network = false;
  const abi::ContextData& data;
};

template <class Group, class Ctx>
ROCSHMEM_INLINE void put_and_signal(const Ctx& ctx, const Aligned* source, size_t bytes) {
  put_signal<Group>(ctx, array<Aligned>(), source, bytes / sizeof(Aligned), word(), 1,
                    SignalOp::Add, PEER);
}

ROCSHMEM_INLINE Aligned* aligned(Aligned* address) {
  return reinterpret_cast<Aligned*>(reinterpret_cast<uint64_t>(address) / 16 * 16);
}

}  // namespace

extern "C" {

__global__ void put_value(Context<> ctx) { p(known(ctx), word(), 1, PEER); }
__global__ void get_value(Context<> ctx, uint64_t* out) { *out = g(known(ctx), word(), PEER); }

#define FOR_GROUP(name, Group)                                                   \
  __global__ void put_##name(Context<> ctx, const char* source) {                \
    put<Group>(InLine{known(ctx).data}, array<char>(), source, BYTES, PEER);     \
  }                                                                              \
  __global__ void get_##name(Context<> ctx, char* dest) {                        \
    get<Group>(InLine{known(ctx).data}, dest, array<char>(), BYTES, PEER);       \
  }                                                                              \
  __global__ void put_signal_##name(Context<> ctx, const Aligned* source) {      \
    put_and_signal<Group>(InLine{known(ctx).data}, source, BYTES);               \
  }                                                                              \
  __global__ void wait_##name(Context<> ctx, bool* out) {                        \
    *out = static_cast<bool>(wait_until<Group>(known(ctx), word(), Cmp::Ge, 1)); \
  }
FOR_GROUP(thread, Thread)
FOR_GROUP(wave, Wave)
FOR_GROUP(block, Block)

// A block whose size the compiler knows, so that it can tell that a copy is short.
struct FullBlock : Block {
  static ROCSHMEM_INLINE unsigned size() { return 1024; }
};

#define LEAN(name, Group)                                                            \
  __global__ void put_##name(Context<> ctx, Aligned* source) {                       \
    put<Group>(known(ctx), array<Aligned>(), aligned(source), FEW_BYTES / 16, PEER); \
  }                                                                                  \
  __global__ void get_##name(Context<> ctx, Aligned* dest) {                         \
    get<Group>(known(ctx), aligned(dest), array<Aligned>(), FEW_BYTES / 16, PEER);   \
  }                                                                                  \
  __global__ void put_signal_##name(Context<> ctx, Aligned* source) {                \
    put_and_signal<Group>(known(ctx), aligned(source), FEW_BYTES);                   \
  }
LEAN(lean_thread, Thread)
LEAN(lean_block, FullBlock)

#define SPAN(name, ...)                                                            \
  __global__ void name(vendor::Chunk* to, const vendor::Chunk* from, size_t count, \
                       unsigned skew) {                                            \
    detail::__VA_ARGS__(to, from, count, skew, Block::rank(), Block::size());      \
  }
SPAN(put_span, move_span<detail::Outbound, 32, false>)
SPAN(put_skewed_span, move_span<detail::Outbound, 1, true>)
SPAN(get_span, move_span<detail::Inbound, 32, false>)
SPAN(get_skewed_span, move_span<detail::Inbound, 1, true>)
#if defined(__CUDACC__)
SPAN(put_warm_span, move_warm_span<detail::Outbound, 32>)
SPAN(get_warm_span, move_warm_span<detail::Inbound, 32>)
#endif

__global__ void set_signal(Context<> ctx) { signal_set(known(ctx), word(), 1, PEER); }

__global__ void add_signal(Context<> ctx) { signal_add(known(ctx), word(), 1, PEER); }

__global__ void fence_then_put(Context<> ctx) {
  fence(known(ctx));
  p(known(ctx), word(), 1, PEER);
}

__global__ void put_then_quiet(Context<> ctx, uint32_t* later) {
  p(known(ctx), word(), 1, PEER);
  quiet(known(ctx));
  *later = 1;
}

__global__ void relaxed_atomics(Context<> ctx, uint64_t* out) {
  auto* own = array<uint64_t>();
  *out = atomic_fetch_add(known(ctx), own, 1, PEER) + atomic_swap(known(ctx), own, 2, PEER) +
         atomic_compare_swap(known(ctx), own, 3, 4, PEER) +
         atomic_fetch_add(known(ctx), array<uint32_t>(), 5, PEER);
  atomic_add(known(ctx), array<float>(), 6, PEER);
  atomic_add(known(ctx), array<double>(), 7, PEER);
}

__global__ void bitwise_atomics(Context<> ctx) {
  atomic_and(known(ctx), array<uint32_t>(), 1, PEER);
  atomic_or(known(ctx), word(), 2, PEER);
  atomic_xor(known(ctx), word(), 3, PEER);
}

__global__ void ordered_atomic(Context<> ctx, uint64_t* out) {
  *out = atomic_swap(known(ctx), word(), 1, PEER, Order::AcqRel);
}

__global__ void send_message(Context<> ctx, uint64_t value) {
  send(known(ctx), array<Packet>(), &value, 1, 1, PEER);
}

__global__ void receive_message(Context<> ctx, uint64_t* out) {
  receive(known(ctx), out, array<Packet>(), 1, 1);
}

#if defined(__gfx90a__) || defined(__gfx942__) || defined(__gfx950__)
__global__ void store_matrix_product(vendor::Chunk* dest, float a, float b) {
  using Four = float __attribute__((ext_vector_type(4)));
  const Four product = __builtin_amdgcn_mfma_f32_16x16x4f32(a, b, Four{}, 0, 0, 0);
  vendor::store_remote(dest, __builtin_bit_cast(vendor::Chunk, product));
}
#endif

}  // extern "C"
