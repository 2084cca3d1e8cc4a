/* Takes the address of every routine of OpenSHMEM 1.6 and of its profiling name, as the type that
 * the specification gives it. The list is independent of the one that the library is made from. */
#include <pshmem.h>
#include <shmemx.h>

#include "check.h"

static int routines;
#define HAS(Result, name, ...)                                 \
  {                                                            \
    Result (*volatile both[2])(__VA_ARGS__) = {name, p##name}; \
    routines += both[0] != NULL && both[1] != NULL;            \
  }
#define WITH_CTX(Result, name, ...) \
  HAS(Result, shmem_##name, __VA_ARGS__) HAS(Result, shmem_ctx_##name, shmem_ctx_t, __VA_ARGS__)

#define OLD_AMO(X) X(int, int) X(long, long) X(longlong, long long)
#define OLD_INTEGERS(X) OLD_AMO(X) X(short, short)
#define FLOATS(X) X(float, float) X(double, double)
#define REALS(X) FLOATS(X) X(longdouble, long double)
#define COMPLEX(X) X(complexf, float _Complex) X(complexd, double _Complex)
#define BITWISE_AMO(X)             \
  X(uint, unsigned)                \
  X(ulong, unsigned long)          \
  X(ulonglong, unsigned long long) \
  X(int32, int32_t) X(int64, int64_t) X(uint32, uint32_t) X(uint64, uint64_t)
#define AMO(X) OLD_AMO(X) BITWISE_AMO(X) X(size, size_t) X(ptrdiff, ptrdiff_t)
#define SMALL_BITS(X)     \
  X(uchar, unsigned char) \
  X(ushort, unsigned short) X(int8, int8_t) X(int16, int16_t) X(uint8, uint8_t) X(uint16, uint16_t)
#define RMA(X) AMO(X) REALS(X) SMALL_BITS(X) X(char, char) X(schar, signed char) X(short, short)

#define SET int, int, int
#define CONTIGUOUS(put, get, T)                                                     \
  WITH_CTX(void, put, T*, const T*, size_t, int)                                    \
  WITH_CTX(void, get, T*, const T*, size_t, int)                                    \
  WITH_CTX(void, put##_nbi, T*, const T*, size_t, int)                              \
  WITH_CTX(void, get##_nbi, T*, const T*, size_t, int)                              \
  WITH_CTX(void, put##_signal, T*, const T*, size_t, uint64_t*, uint64_t, int, int) \
  WITH_CTX(void, put##_signal_nbi, T*, const T*, size_t, uint64_t*, uint64_t, int, int)
#define STRIDED(before, after, T)                                                               \
  WITH_CTX(void, before##iput##after, T*, const T*, ptrdiff_t, ptrdiff_t, size_t, int)          \
  WITH_CTX(void, before##iget##after, T*, const T*, ptrdiff_t, ptrdiff_t, size_t, int)          \
  WITH_CTX(void, before##ibput##after, T*, const T*, ptrdiff_t, ptrdiff_t, size_t, size_t, int) \
  WITH_CTX(void, before##ibget##after, T*, const T*, ptrdiff_t, ptrdiff_t, size_t, size_t, int)
#define ON_TEAM(name, T) HAS(int, shmem_##name, shmem_team_t, T*, const T*, size_t)
#define MOVES(before, after, T)                                                                \
  HAS(int, shmem_##before##broadcast##after, shmem_team_t, T*, const T*, size_t, int)          \
  HAS(int, shmem_##before##alltoalls##after, shmem_team_t, T*, const T*, ptrdiff_t, ptrdiff_t, \
      size_t)                                                                                  \
  ON_TEAM(before##collect##after, T)                                                           \
  ON_TEAM(before##fcollect##after, T)                                                          \
  ON_TEAM(before##alltoall##after, T)
#define SIZED(bits) CONTIGUOUS(put##bits, get##bits, void) STRIDED(, bits, void)
#define SIZED_ON_SET(bits)                                                      \
  HAS(void, shmem_broadcast##bits, void*, const void*, size_t, int, SET, long*) \
  HAS(void, shmem_collect##bits, void*, const void*, size_t, SET, long*)        \
  HAS(void, shmem_fcollect##bits, void*, const void*, size_t, SET, long*)       \
  HAS(void, shmem_alltoall##bits, void*, const void*, size_t, SET, long*)       \
  HAS(void, shmem_alltoalls##bits, void*, const void*, ptrdiff_t, ptrdiff_t, size_t, SET, long*)
#define SUMS(n, T)           \
  ON_TEAM(n##_sum_reduce, T) \
  ON_TEAM(n##_prod_reduce, T) ON_TEAM(n##_sum_inscan, T) ON_TEAM(n##_sum_exscan, T)
#define FOR_RMA(n, T)               \
  CONTIGUOUS(n##_put, n##_get, T)   \
  STRIDED(n##_, , T)                \
  WITH_CTX(void, n##_p, T*, T, int) \
  WITH_CTX(T, n##_g, const T*, int) \
  MOVES(n##_, , T)                  \
  SUMS(n, T) ON_TEAM(n##_min_reduce, T) ON_TEAM(n##_max_reduce, T)
#define BITS(n, T) ON_TEAM(n##_and_reduce, T) ON_TEAM(n##_or_reduce, T) ON_TEAM(n##_xor_reduce, T)
#define FETCHING(name, T, ...) \
  WITH_CTX(T, name, __VA_ARGS__) WITH_CTX(void, name##_nbi, T*, __VA_ARGS__)
#define UPDATE(n, op, T) \
  WITH_CTX(void, n##_atomic_##op, T*, T, int) FETCHING(n##_atomic_fetch_##op, T, T*, T, int)
#define FOR_EXTENDED(n, T)                     \
  FETCHING(n##_atomic_fetch, T, const T*, int) \
  FETCHING(n##_atomic_swap, T, T*, T, int)     \
  WITH_CTX(void, n##_atomic_set, T*, T, int)
#define WAIT_SETS(name, All, suffix, T, Value)                        \
  HAS(All, name##_all##suffix, T*, size_t, const int*, int, Value)    \
  HAS(size_t, name##_any##suffix, T*, size_t, const int*, int, Value) \
  HAS(size_t, name##_some##suffix, T*, size_t, size_t*, const int*, int, Value)
#define WAITS(name, One, T) \
  HAS(One, name, T*, int, T) WAIT_SETS(name, One, , T, T) WAIT_SETS(name, One, _vector, T, const T*)
#define FOR_WAIT(n, T) WAITS(shmem_##n##_wait_until, void, T) WAITS(shmem_##n##_test, int, T)
#define FOR_AMO(n, T)                                 \
  FETCHING(n##_atomic_compare_swap, T, T*, T, T, int) \
  FETCHING(n##_atomic_fetch_inc, T, T*, int)          \
  WITH_CTX(void, n##_atomic_inc, T*, int)             \
  UPDATE(n, add, T) FOR_EXTENDED(n, T) FOR_WAIT(n, T)
#define FOR_BITWISE(n, T) UPDATE(n, and, T) UPDATE(n, or, T) UPDATE(n, xor, T) BITS(n, T)
#define OLD_MOVES(n, T)                    \
  HAS(T, shmem_##n##_fetch, const T*, int) \
  HAS(void, shmem_##n##_set, T*, T, int)   \
  HAS(T, shmem_##n##_swap, T*, T, int)
#define FOR_OLD_AMO(n, T)                  \
  OLD_MOVES(n, T)                          \
  HAS(T, shmem_##n##_cswap, T*, T, T, int) \
  HAS(T, shmem_##n##_finc, T*, int)        \
  HAS(void, shmem_##n##_inc, T*, int)      \
  HAS(T, shmem_##n##_fadd, T*, T, int)     \
  HAS(void, shmem_##n##_add, T*, T, int)
#define TO_ALL(name, T) HAS(void, shmem_##name##_to_all, T*, const T*, int, SET, T*, long*)
#define OLD_SUMS(n, T) TO_ALL(n##_sum, T) TO_ALL(n##_prod, T)
#define OLD_ORDERED(n, T) OLD_SUMS(n, T) TO_ALL(n##_min, T) TO_ALL(n##_max, T)
#define FOR_OLD_INTEGER(n, T)        \
  HAS(void, shmem_##n##_wait, T*, T) \
  OLD_ORDERED(n, T) TO_ALL(n##_and, T) TO_ALL(n##_or, T) TO_ALL(n##_xor, T)

/* clang-format off */
static void typed(void) {
  RMA(FOR_RMA) AMO(FOR_AMO) FLOATS(FOR_EXTENDED) BITWISE_AMO(FOR_BITWISE)
  SMALL_BITS(BITS) BITS(size, size_t) COMPLEX(SUMS)
  FOR_WAIT(short, short) FOR_WAIT(ushort, unsigned short)
  OLD_AMO(FOR_OLD_AMO) FLOATS(OLD_MOVES)
  OLD_INTEGERS(FOR_OLD_INTEGER) REALS(OLD_ORDERED) COMPLEX(OLD_SUMS)
  SIZED(8) SIZED(16) SIZED(32) SIZED(64) SIZED(128) SIZED_ON_SET(32) SIZED_ON_SET(64)
  CONTIGUOUS(putmem, getmem, void) MOVES(, mem, void)
}
/* clang-format on */

static void untyped(void) {
  typedef const shmem_team_config_t* Config;
  HAS(void, shmem_init, void)
  HAS(int, shmem_init_thread, int, int*)
  HAS(void, shmem_finalize, void)
  HAS(void, shmem_global_exit, int)
  HAS(int, shmem_my_pe, void)
  HAS(int, shmem_n_pes, void)
  HAS(void, shmem_query_thread, int*)
  HAS(void, shmem_query_initialized, int*)
  HAS(int, shmem_pe_accessible, int)
  HAS(int, shmem_addr_accessible, const void*, int)
  HAS(void*, shmem_ptr, const void*, int)
  HAS(void*, shmem_team_ptr, shmem_team_t, const void*, int)
  HAS(void, shmem_info_get_version, int*, int*)
  HAS(void, shmem_info_get_name, char*)
  HAS(void, shmem_pcontrol, int, ...)
  HAS(void*, shmem_malloc, size_t)
  HAS(void*, shmem_malloc_with_hints, size_t, long)
  HAS(void*, shmem_calloc, size_t, size_t)
  HAS(void*, shmem_align, size_t, size_t)
  HAS(void*, shmem_realloc, void*, size_t)
  HAS(void, shmem_free, void*)
  HAS(int, shmem_team_my_pe, shmem_team_t)
  HAS(int, shmem_team_n_pes, shmem_team_t)
  HAS(int, shmem_team_get_config, shmem_team_t, long, shmem_team_config_t*)
  HAS(int, shmem_team_translate_pe, shmem_team_t, int, shmem_team_t)
  HAS(int, shmem_team_split_strided, shmem_team_t, int, int, int, Config, long, shmem_team_t*)
  HAS(int, shmem_team_split_2d, shmem_team_t, int, Config, long, shmem_team_t*, Config, long,
      shmem_team_t*)
  HAS(void, shmem_team_destroy, shmem_team_t)
  HAS(int, shmem_team_sync, shmem_team_t)
  HAS(int, shmem_team_create_ctx, shmem_team_t, long, shmem_ctx_t*)
  HAS(int, shmem_ctx_create, long, shmem_ctx_t*)
  HAS(void, shmem_ctx_destroy, shmem_ctx_t)
  HAS(int, shmem_ctx_get_team, shmem_ctx_t, shmem_team_t*)
  HAS(void, shmem_ctx_session_start, shmem_ctx_t, long, const shmem_ctx_session_config_t*, long)
  HAS(void, shmem_ctx_session_stop, shmem_ctx_t)
  HAS(void, shmem_fence, void)
  HAS(void, shmem_ctx_fence, shmem_ctx_t)
  HAS(void, shmem_quiet, void)
  HAS(void, shmem_ctx_quiet, shmem_ctx_t)
  WITH_CTX(void, pe_quiet, const int*, size_t)
  WITH_CTX(void, signal_set, uint64_t*, uint64_t, int)
  WITH_CTX(void, signal_add, uint64_t*, uint64_t, int)
  HAS(uint64_t, shmem_signal_fetch, const uint64_t*)
  HAS(uint64_t, shmem_signal_wait_until, uint64_t*, int, uint64_t)
  HAS(void, shmem_set_lock, long*)
  HAS(int, shmem_test_lock, long*)
  HAS(void, shmem_clear_lock, long*)
  HAS(void, shmem_barrier_all, void)
  HAS(void, shmem_sync_all, void)
  HAS(void, shmem_barrier, SET, long*)
  HAS(void, shmem_sync, SET, long*)
  HAS(void, shmem_wait, long*, long)
  HAS(void, shmem_wait_until, long*, int, long)
  HAS(void, start_pes, int)
  HAS(int, _my_pe, void)
  HAS(int, _num_pes, void)
  HAS(void*, shmalloc, size_t)
  HAS(void*, shmemalign, size_t, size_t)
  HAS(void*, shrealloc, void*, size_t)
  HAS(void, shfree, void*)
}

int main(void) {
  typed();
  untyped();
  printf("%d\n", routines);
  return 0;
}
