// Typed access: strided transfers, single values, and plain pointers to peers.
#include "common.hpp"

struct Strides {
  ptrdiff_t dest;
  ptrdiff_t source;
  size_t block;
  size_t count;
};

template <class Group>
ROCSHMEM_INLINE void copy_strided(const Context<>& ctx, bool is_put, uint32_t* dest,
                                  const uint32_t* source, Strides by) {
  const int pe = ring(ctx, is_put ? 1 : -1);
  if (by.block == 1) {
    is_put ? iput<Group>(ctx, dest, source, by.dest, by.source, by.count, pe)
           : iget<Group>(ctx, dest, source, by.dest, by.source, by.count, pe);
  } else {
    is_put ? ibput<Group>(ctx, dest, source, by.dest, by.source, by.block, by.count, pe)
           : ibget<Group>(ctx, dest, source, by.dest, by.source, by.block, by.count, pe);
  }
  quiet<Group>(ctx);
}

// No instruction moves it at once.
struct Triple {
  uint16_t parts[3];
};

// Moves element 1 with g and element 3 with p, and leaves their neighbours alone.
template <class T>
ROCSHMEM_INLINE void move_values(const Context<>& ctx, void* dest, const void* source) {
  auto* to = static_cast<T*>(dest);
  const auto* from = static_cast<const T*>(source);
  to[1] = g(ctx, from + 1, ring(ctx, -1));
  p(ctx, to + 3, from[3], ring(ctx, 1));
}

extern "C" {

__global__ void strided(TEST_PARAMETERS, Scope scope, uint32_t is_put, uint32_t* dest,
                        const uint32_t* source, Strides by) {
  AT_SCOPE(scope, copy_strided, ctx, is_put != 0, dest, source, by);
}

__global__ void single_values(TEST_PARAMETERS, size_t width, void* dest, const void* source) {
  if (width == 1) move_values<int8_t>(ctx, dest, source);
  if (width == 2) move_values<uint16_t>(ctx, dest, source);
  if (width == 4) move_values<float>(ctx, dest, source);
  if (width == 6) move_values<Triple>(ctx, dest, source);
  if (width == 8) move_values<double>(ctx, dest, source);
  quiet(ctx);
}

__global__ void store_through_ptr(TEST_PARAMETERS, uint64_t* slots, const uint64_t* from_host) {
  const int me = ctx.my_pe();
  for (int pe = 0; pe < ctx.n_pes(); ++pe) {
    uint64_t* remote = ptr(ctx, slots, pe);
    CHECK_EQUAL(reinterpret_cast<uint64_t>(remote), from_host[pe]);
    if (remote != nullptr) remote[me] = stamp(me, pe, 0, 0);
  }
  uint64_t on_stack = 0;
  CHECK(ptr(ctx, slots, me) == slots);
  CHECK(ptr(ctx, &on_stack, me) == nullptr);
  CHECK(ptr(ctx, slots, -1) == nullptr);
  CHECK(ptr(ctx, slots, ctx.n_pes()) == nullptr);
}

}  // extern "C"
