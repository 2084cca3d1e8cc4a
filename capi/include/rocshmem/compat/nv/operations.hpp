// NVSHMEM's puts, gets, atomics, signals, waits and ordering.
#pragma once

#include "handles.hpp"

// NOLINTBEGIN(bugprone-macro-parentheses): T is a type.

// Calls that function of `rocshmem_compat` on the default context.
#define ROCSHMEM_NV_CALL(function, ...) \
  (return rocshmem_compat::function(caller, rocshmem_compat::WORLD, __VA_ARGS__))
// For one thread of either side, and on a stream.
#define ROCSHMEM_NV_SCALAR_FORMS(Result, stem, parameters, body)                             \
  ROCSHMEM_NV_FORM(ROCSHMEM_BOTH, ROCSHMEM_CALLER, Result, nvshmem_##stem, parameters, body) \
  ROCSHMEM_NV_STREAM_FORM(Result, stem, parameters, body)

// An element is `scale` of T: the sized forms move bytes.
#define ROCSHMEM_NV_COUNT(scale) rocshmem_compat::bytes_in<char[scale]>(nelems)
#define ROCSHMEM_NV_COPY(stem, Mode, T, scale)                        \
  ROCSHMEM_NV_FORMS(                                                  \
      void, stem, (T * dest, const T* source, size_t nelems, int pe), \
      ROCSHMEM_NV_CALL(copy, rocshmem_compat::Mode(), dest, source, ROCSHMEM_NV_COUNT(scale), pe))
#define ROCSHMEM_NV_SIGNAL(stem, Mode, T, scale)                                        \
  ROCSHMEM_NV_FORMS(void, stem,                                                         \
                    (T * dest, const T* source, size_t nelems, uint64_t* sig_addr,      \
                     uint64_t signal, int sig_op, int pe),                              \
                    ROCSHMEM_NV_CALL(put_signal, rocshmem_compat::Mode(), dest, source, \
                                     ROCSHMEM_NV_COUNT(scale), sig_addr, signal, sig_op, pe))
#define ROCSHMEM_NV_STRIDED(stem, Mode, T, scale)                                               \
  ROCSHMEM_NV_FORMS(                                                                            \
      void, stem,                                                                               \
      (T * dest, const T* source, ptrdiff_t dst, ptrdiff_t sst, size_t nelems, int pe),         \
      ROCSHMEM_NV_CALL(strided, rocshmem_compat::Mode(), dest, source, dst, sst, scale, nelems, \
                       pe))
#define ROCSHMEM_NV_TRANSFERS(put_stem, get_stem, T, scale) \
  ROCSHMEM_NV_COPY(put_stem, Put, T, scale)                 \
  ROCSHMEM_NV_COPY(put_stem##_nbi, PutNbi, T, scale)        \
  ROCSHMEM_NV_COPY(get_stem, Get, T, scale)                 \
  ROCSHMEM_NV_COPY(get_stem##_nbi, GetNbi, T, scale)        \
  ROCSHMEM_NV_SIGNAL(put_stem##_signal, Put, T, scale)      \
  ROCSHMEM_NV_SIGNAL(put_stem##_signal_nbi, PutNbi, T, scale)
#define ROCSHMEM_NV_TYPED(name, T)                                      \
  ROCSHMEM_NV_TRANSFERS(name##_put, name##_get, T, 1)                   \
  ROCSHMEM_NV_STRIDED(name##_iput, Put, T, 1)                           \
  ROCSHMEM_NV_STRIDED(name##_iget, Get, T, 1)                           \
  ROCSHMEM_NV_SCALAR_FORMS(void, name##_p, (T * dest, T value, int pe), \
                           ROCSHMEM_NV_CALL(p, dest, value, pe))        \
  ROCSHMEM_NV_SCALAR_FORMS(T, name##_g, (const T* source, int pe), ROCSHMEM_NV_CALL(g, source, pe))
#define ROCSHMEM_NV_SIZED(bits)                               \
  ROCSHMEM_NV_TRANSFERS(put##bits, get##bits, void, bits / 8) \
  ROCSHMEM_NV_STRIDED(iput##bits, Put, void, bits / 8)        \
  ROCSHMEM_NV_STRIDED(iget##bits, Get, void, bits / 8)

ROCSHMEM_NV_TRANSFERS(putmem, getmem, void, 1)
ROCSHMEM_RMA_TYPES(ROCSHMEM_NV_TYPED)
ROCSHMEM_NARROW_TYPES(ROCSHMEM_NV_TYPED)
ROCSHMEM_NV_SIZED(8)
ROCSHMEM_NV_SIZED(16)
ROCSHMEM_NV_SIZED(32)
ROCSHMEM_NV_SIZED(64)
ROCSHMEM_NV_SIZED(128)

#define ROCSHMEM_NV_ATOMIC(Result, name, parameters, call, ...)       \
  ROCSHMEM_BOTH Result nvshmem_##name parameters {                    \
    return static_cast<Result>(rocshmem_compat::ROCSHMEM_UNPACK call( \
        ROCSHMEM_CALLER, rocshmem_compat::WORLD, __VA_ARGS__));       \
  }
#define ROCSHMEM_NV_EXTENDED(name, T) ROCSHMEM_EXTENDED_ATOMICS(ROCSHMEM_NV_ATOMIC, name, T)
#define ROCSHMEM_NV_STANDARD(name, T) ROCSHMEM_STANDARD_ATOMICS(ROCSHMEM_NV_ATOMIC, name, T)
#define ROCSHMEM_NV_BITWISE(name, T) ROCSHMEM_BITWISE_ATOMICS(ROCSHMEM_NV_ATOMIC, name, T)

ROCSHMEM_EXTENDED_TYPES(ROCSHMEM_NV_EXTENDED)
ROCSHMEM_ATOMIC_TYPES(ROCSHMEM_NV_STANDARD)
ROCSHMEM_BITWISE_TYPES(ROCSHMEM_NV_BITWISE)

#define ROCSHMEM_NV_WAITS(name, T)                                                             \
  ROCSHMEM_WAITS_AND_TESTS(nvshmem_##name, T)                                                  \
  inline void nvshmemx_##name##_wait_until_on_stream(T* ivar, int cmp, T value,                \
                                                     rocshmem_compat::Stream stream) {         \
    rocshmem_compat::rocshmem_rs_wait_on_stream(rocshmem_compat::element_type<T>(), ivar, cmp, \
                                                rocshmem_compat::bits_of<uint64_t>(value),     \
                                                stream);                                       \
  }
ROCSHMEM_WAIT_TYPES(ROCSHMEM_NV_WAITS)

ROCSHMEM_BOTH void nvshmemx_signal_op(uint64_t* sig_addr, uint64_t signal, int sig_op, int pe) {
  rocshmem_compat::signal(ROCSHMEM_CALLER, rocshmem_compat::WORLD, sig_addr, signal, sig_op, pe);
}
ROCSHMEM_NV_STREAM_FORM(void, signal_op, (uint64_t* sig_addr, uint64_t signal, int sig_op, int pe),
                        ROCSHMEM_NV_CALL(signal, sig_addr, signal, sig_op, pe))

ROCSHMEM_BOTH uint64_t nvshmem_signal_fetch(const uint64_t* sig_addr) {
  return rocshmem_compat::signal_fetch(ROCSHMEM_CALLER, sig_addr);
}

#if defined(ROCSHMEM_RUNTIME)
ROCSHMEM_INLINE uint64_t nvshmem_signal_wait_until(uint64_t* sig_addr, int cmp,
                                                   uint64_t cmp_value) {
  return rocshmem_compat::signal_wait_until(sig_addr, cmp, cmp_value);
}
#endif
inline void nvshmemx_signal_wait_until_on_stream(uint64_t* sig_addr, int cmp, uint64_t cmp_value,
                                                 rocshmem_compat::Stream stream) {
  nvshmemx_uint64_wait_until_on_stream(sig_addr, cmp, cmp_value, stream);
}

ROCSHMEM_BOTH void nvshmem_fence() {
  rocshmem_compat::fence(ROCSHMEM_CALLER, rocshmem_compat::WORLD);
}
ROCSHMEM_BOTH void nvshmem_quiet() {
  rocshmem_compat::quiet(ROCSHMEM_CALLER, rocshmem_compat::WORLD);
}
inline void nvshmemx_quiet_on_stream(rocshmem_compat::Stream stream) {
  rocshmem_compat::quiet(rocshmem_compat::Host{&stream}, rocshmem_compat::WORLD);
}

// NOLINTEND(bugprone-macro-parentheses)
