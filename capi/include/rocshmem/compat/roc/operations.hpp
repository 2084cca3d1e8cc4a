// rocSHMEM's puts, gets, atomics, signals, waits and ordering.
#pragma once

#include "handles.hpp"

// NOLINTBEGIN(bugprone-macro-parentheses): T is a type.
namespace rocshmem {

// `stem` is `int_put` or `putmem`.
#define ROCSHMEM_COPY_OF(stem, Mode, T)                                                            \
  void, stem, (T * dest, const T* source, size_t nelems, int pe), (copy), rocshmem_compat::Mode(), \
      dest, source, nelems, pe
#define ROCSHMEM_COPY(stem, Mode, T)                             \
  ROCSHMEM_PAIR_ON_BOTH(ROCSHMEM_COPY_OF(stem, Mode, T))         \
  ROCSHMEM_PAIR_BY(Wave, ROCSHMEM_COPY_OF(stem##_wave, Mode, T)) \
  ROCSHMEM_PAIR_BY(Block, ROCSHMEM_COPY_OF(stem##_wg, Mode, T))
#define ROCSHMEM_SIGNAL_BY(Group, stem, Mode, T)                                                   \
  ROCSHMEM_PAIR_BY(Group, void, stem,                                                              \
                   (T * dest, const T* source, size_t nelems, uint64_t* sig_addr, uint64_t signal, \
                    int sig_op, int pe),                                                           \
                   (put_signal), rocshmem_compat::Mode(), dest, source, nelems, sig_addr, signal,  \
                   sig_op, pe)
#define ROCSHMEM_SIGNAL(stem, Mode, T)           \
  ROCSHMEM_SIGNAL_BY(Thread, stem, Mode, T)      \
  ROCSHMEM_SIGNAL_BY(Wave, stem##_wave, Mode, T) \
  ROCSHMEM_SIGNAL_BY(Block, stem##_wg, Mode, T)
#define ROCSHMEM_TRANSFERS(put_stem, get_stem, T) \
  ROCSHMEM_COPY(put_stem, Put, T)                 \
  ROCSHMEM_COPY(put_stem##_nbi, PutNbi, T)        \
  ROCSHMEM_COPY(get_stem, Get, T)                 \
  ROCSHMEM_COPY(get_stem##_nbi, GetNbi, T)        \
  ROCSHMEM_SIGNAL(put_stem##_signal, Put, T)      \
  ROCSHMEM_SIGNAL(put_stem##_signal_nbi, PutNbi, T)
#define ROCSHMEM_RMA(name, T)                                                              \
  ROCSHMEM_TRANSFERS(name##_put, name##_get, T)                                            \
  ROCSHMEM_PAIR_ON_BOTH(void, name##_p, (T * dest, T value, int pe), (p), dest, value, pe) \
  ROCSHMEM_PAIR_ON_BOTH(T, name##_g, (const T* source, int pe), (g), source, pe)

ROCSHMEM_TRANSFERS(putmem, getmem, void)
ROCSHMEM_RMA_TYPES(ROCSHMEM_RMA)
ROCSHMEM_NARROW_TYPES(ROCSHMEM_RMA)

// No GPU has this type.
ROCSHMEM_PAIR_ON_HOST(ROCSHMEM_COPY_OF(longdouble_put, Put, long double))
ROCSHMEM_PAIR_ON_HOST(ROCSHMEM_COPY_OF(longdouble_put_nbi, PutNbi, long double))
ROCSHMEM_PAIR_ON_HOST(ROCSHMEM_COPY_OF(longdouble_get, Get, long double))
ROCSHMEM_PAIR_ON_HOST(ROCSHMEM_COPY_OF(longdouble_get_nbi, GetNbi, long double))
ROCSHMEM_PAIR_ON_HOST(void, longdouble_p, (long double* dest, long double value, int pe), (copy),
                      rocshmem_compat::Put(), dest, &value, 1, pe)
ROCSHMEM_PAIR_ON_HOST(long double, longdouble_g, (const long double* source, int pe), (g), source,
                      pe)

#define ROCSHMEM_EXTENDED(name, T) ROCSHMEM_EXTENDED_ATOMICS(ROCSHMEM_PAIR_ON_BOTH, name, T)
#define ROCSHMEM_STANDARD(name, T) ROCSHMEM_STANDARD_ATOMICS(ROCSHMEM_PAIR_ON_BOTH, name, T)
#define ROCSHMEM_BITWISE(name, T) ROCSHMEM_BITWISE_ATOMICS(ROCSHMEM_PAIR_ON_BOTH, name, T)
#define ROCSHMEM_WAITS(name, T) ROCSHMEM_WAITS_AND_TESTS(rocshmem_##name, T)

ROCSHMEM_EXTENDED_TYPES(ROCSHMEM_EXTENDED)
ROCSHMEM_ATOMIC_TYPES(ROCSHMEM_STANDARD)
ROCSHMEM_BITWISE_TYPES(ROCSHMEM_BITWISE)
ROCSHMEM_RMA_TYPES(ROCSHMEM_WAITS)

ROCSHMEM_BOTH void rocshmem_ctx_fence(rocshmem_ctx_t ctx) {
  rocshmem_compat::fence(ROCSHMEM_CALLER, rocshmem_compat::handle(ctx));
}
ROCSHMEM_BOTH void rocshmem_ctx_quiet(rocshmem_ctx_t ctx) {
  rocshmem_compat::quiet(ROCSHMEM_CALLER, rocshmem_compat::handle(ctx));
}
ROCSHMEM_BOTH void rocshmem_fence() { rocshmem_ctx_fence(ROCSHMEM_CTX_DEFAULT); }
ROCSHMEM_BOTH void rocshmem_quiet() { rocshmem_ctx_quiet(ROCSHMEM_CTX_DEFAULT); }

ROCSHMEM_BOTH void rocshmem_ctx_pe_quiet(rocshmem_ctx_t ctx, [[maybe_unused]] const int* target_pes,
                                         size_t npes) {
  using namespace rocshmem_compat;
  for (size_t i = 0; i < npes; ++i)
    ROCSHMEM_BY_SIDE(native::quiet(context(handle(ctx)), target_pes[i]), rocshmem_ctx_quiet(ctx));
}
ROCSHMEM_BOTH void rocshmem_pe_quiet(const int* target_pes, size_t npes) {
  rocshmem_ctx_pe_quiet(ROCSHMEM_CTX_DEFAULT, target_pes, npes);
}

// Programs bind references to the fences, as in `const auto& f = rocshmem_fence`, so those names
// must not be overloaded. A call goes to these instead, whose other form takes a PE.
ROCSHMEM_BOTH void rocshmem_ctx_fence_call(rocshmem_ctx_t ctx) { rocshmem_ctx_fence(ctx); }
ROCSHMEM_BOTH void rocshmem_ctx_fence_call(rocshmem_ctx_t ctx, [[maybe_unused]] int pe) {
  using namespace rocshmem_compat;
  ROCSHMEM_BY_SIDE(native::fence(context(handle(ctx)), pe), rocshmem_ctx_fence(ctx));
}
ROCSHMEM_BOTH void rocshmem_fence_call() { rocshmem_fence(); }
ROCSHMEM_BOTH void rocshmem_fence_call(int pe) {
  rocshmem_ctx_fence_call(ROCSHMEM_CTX_DEFAULT, pe);
}
// NOLINTBEGIN(readability-identifier-naming)
#define rocshmem_fence(...) rocshmem_fence_call(__VA_ARGS__)
#define rocshmem_ctx_fence(...) rocshmem_ctx_fence_call(__VA_ARGS__)
// NOLINTEND(readability-identifier-naming)

#if defined(ROCSHMEM_RUNTIME)

ROCSHMEM_INLINE void rocshmem_threadfence_system() {
  rocshmem_compat::native::vendor::fence_seq_cst();
}
ROCSHMEM_INLINE void rocshmem_ctx_threadfence_system(rocshmem_ctx_t /*ctx*/) {
  rocshmem_threadfence_system();
}

ROCSHMEM_PAIR_BY(Thread, void, signal_set, (uint64_t* sig_addr, uint64_t signal, int pe), (signal),
                 sig_addr, signal, ROCSHMEM_SIGNAL_SET, pe)
ROCSHMEM_PAIR_BY(Thread, void, signal_add, (uint64_t* sig_addr, uint64_t signal, int pe), (signal),
                 sig_addr, signal, ROCSHMEM_SIGNAL_ADD, pe)

ROCSHMEM_INLINE uint64_t rocshmem_signal_fetch(const uint64_t* sig_addr) {
  return rocshmem_compat::signal_fetch(ROCSHMEM_BY(Thread), sig_addr);
}
ROCSHMEM_INLINE uint64_t rocshmem_signal_fetch_wave(const uint64_t* sig_addr) {
  return rocshmem_compat::signal_fetch(ROCSHMEM_BY(Wave), sig_addr);
}
ROCSHMEM_INLINE uint64_t rocshmem_signal_fetch_wg(const uint64_t* sig_addr) {
  return rocshmem_compat::signal_fetch(ROCSHMEM_BY(Block), sig_addr);
}
ROCSHMEM_INLINE uint64_t rocshmem_signal_wait_until(uint64_t* sig_addr, int cmp,
                                                    uint64_t cmp_value) {
  return rocshmem_compat::signal_wait_until(sig_addr, cmp, cmp_value);
}

#endif

}  // namespace rocshmem

// For a program that says `using rocshmem::rocshmem_fence`.
using rocshmem::rocshmem_fence_call;  // NOLINT(misc-unused-using-decls)
// NOLINTEND(bugprone-macro-parentheses)
