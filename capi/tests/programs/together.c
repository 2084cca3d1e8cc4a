/* Allocation, teams, contexts and collectives. */
#include <complex.h>

#include "cases.h"

enum { MOST_PES = 16 };

void test_memory(void) {
  CHECK(shmem_malloc(0) == NULL && shmem_calloc(SIZE_MAX, 2) == NULL);
  shmem_free(NULL);
  long* block = shmem_malloc_with_hints(sizeof(long), SHMEM_MALLOC_ATOMICS_REMOTE);
  char* aligned = shmem_align(1 << 16, 1);
  CHECK((uintptr_t)aligned % (1 << 16) == 0);
  shmem_p(block, datum(me, 0, 0), next);
  CHECK(shmem_realloc(block, SIZE_MAX / 2) == NULL);
  block = shmem_realloc(block, 1 << 17);
  CHECK(*block == datum(previous, 0, 0));
  CHECK(shmem_realloc(block, 0) == NULL);
  block = shmem_calloc(1, sizeof(long));
  CHECK(*block == 0);
  shfree(block);
  shmem_free(aligned);
}

void test_teams(void) {
  static int number;
  shmem_team_t team, row, column;
  shmem_team_config_t config = {3}, read = {0};
  CHECK(shmem_team_split_strided(SHMEM_TEAM_WORLD, n_pes - 1, -1, n_pes, &config,
                                 SHMEM_TEAM_NUM_CONTEXTS, &team) == 0);
  CHECK(shmem_team_my_pe(team) == n_pes - 1 - me && shmem_team_n_pes(team) == n_pes);
  CHECK(shmem_team_get_config(team, SHMEM_TEAM_NUM_CONTEXTS, &read) == 0 && read.num_contexts == 3);
  CHECK(shmem_team_get_config(team, 0, NULL) == 0 && shmem_sync(team) == 0);
  CHECK(shmem_team_ptr(team, &number, 0) == shmem_ptr(&number, n_pes - 1));
  CHECK(shmem_team_split_2d(team, 2, NULL, 0, &row, NULL, 0, &column) == 0);
  CHECK(shmem_team_my_pe(row) == (n_pes - 1 - me) % 2);
  CHECK(shmem_team_my_pe(column) == (n_pes - 1 - me) / 2);
  shmem_team_destroy(row);
  shmem_team_destroy(column);
  shmem_team_destroy(team);

  CHECK(shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, n_pes + 1, NULL, 0, &team) != 0);
  CHECK(team == SHMEM_TEAM_INVALID && shmem_team_my_pe(team) == -1 && shmem_team_n_pes(team) == -1);
  CHECK(shmem_team_ptr(team, &number, 0) == NULL && shmem_team_get_config(team, 0, NULL) != 0);
  CHECK(shmem_team_translate_pe(team, 0, SHMEM_TEAM_WORLD) == -1);
  CHECK(shmem_team_split_strided(team, 0, 1, 1, NULL, 0, &row) != 0);
  CHECK(shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 0, 1, NULL, 0, &team) == 0);
  CHECK((team != SHMEM_TEAM_INVALID) == (me == 0));
  shmem_team_destroy(team);
}

void test_contexts(void) {
  static int from[MOST_PES];
  shmem_team_t reversed, found;
  shmem_ctx_t ctx, other;
  shmem_team_split_strided(SHMEM_TEAM_WORLD, n_pes - 1, -1, n_pes, NULL, 0, &reversed);
  CHECK(shmem_team_create_ctx(reversed, 0, &ctx) == 0 && shmem_ctx_create(0, &other) == 0);
  CHECK(ctx != other && other != SHMEM_CTX_DEFAULT);
  CHECK(shmem_ctx_get_team(ctx, &found) == 0 && found == reversed);
  CHECK(shmem_ctx_get_team(other, &found) == 0 && found == SHMEM_TEAM_WORLD);
  const shmem_ctx_session_config_t config = {1};
  const int first = 0;
  shmem_ctx_session_start(ctx, SHMEM_CTX_SESSION_BATCH, &config, SHMEM_CTX_SESSION_TOTAL_OPS);
  shmem_p(ctx, &from[me], me + 1, first);
  shmem_ctx_session_stop(ctx);
  shmem_ctx_pe_quiet(ctx, &first, 1);
  shmem_sync_all();
  for (int pe = 0; pe < n_pes; ++pe) CHECK(from[pe] == (me == n_pes - 1 ? pe + 1 : 0));
  shmem_ctx_destroy(ctx);
  shmem_ctx_destroy(other);
  shmem_team_destroy(reversed);

  CHECK(shmem_team_create_ctx(SHMEM_TEAM_INVALID, 0, &ctx) != 0 && ctx == SHMEM_CTX_INVALID);
  CHECK(shmem_ctx_get_team(ctx, &found) != 0 && found == SHMEM_TEAM_INVALID);
  shmem_ctx_session_start(ctx, 0, NULL, 0);
  shmem_ctx_fence(ctx);
  shmem_ctx_destroy(ctx);
}

void test_scans(void) {
  static long values[3000];
  long* sums = shmem_malloc(sizeof values);
  for (size_t count = 1; count <= 3000; count += 2999) {
    for (size_t i = 0; i < count; ++i) values[i] = datum(me, 0, i);
    CHECK(shmem_sum_inscan(SHMEM_TEAM_WORLD, sums, values, count) == 0);
    CHECK(shmem_sum_exscan(SHMEM_TEAM_WORLD, values, values, count) == 0);
    for (size_t i = 0; i < count; ++i) {
      long before = 0;
      for (int pe = 0; pe < me; ++pe) before += datum(pe, 0, i);
      CHECK(values[i] == before && sums[i] == before + datum(me, 0, i));
    }
  }
  shmem_free(sums);
}

void test_wide_reductions(void) {
  enum { COUNT = 2500 };
  static long double precise[COUNT], greatest[COUNT];
  /* These are aligned to half their size only. */
  static _Alignas(16) struct {
    double skew;
    double complex doubles[COUNT];
    float more_skew;
    float complex floats[COUNT];
  } z;
  for (int i = 0; i < COUNT; ++i) {
    precise[i] = i % 4 + me * 0x1p-56L;
    z.doubles[i] = me == 0 ? i : I;
    z.floats[i] = (float)i + I;
  }
  shmem_max_reduce(SHMEM_TEAM_WORLD, greatest, precise, COUNT);
  shmem_sum_reduce(SHMEM_TEAM_WORLD, precise, precise, COUNT);
  shmem_prod_reduce(SHMEM_TEAM_WORLD, z.doubles, z.doubles, COUNT);
  shmem_sum_exscan(SHMEM_TEAM_WORLD, z.floats, z.floats, COUNT);
  const double complex powers[4] = {1, I, -1, -I};
  for (int i = 0; i < COUNT; ++i) {
    CHECK(greatest[i] == i % 4 + (n_pes - 1) * 0x1p-56L);
    CHECK(precise[i] == i % 4 * n_pes + n_pes * (n_pes - 1) / 2 * 0x1p-56L);
    CHECK(z.doubles[i] == i * powers[(n_pes - 1) % 4]);
    CHECK(z.floats[i] == me * ((float)i + I));
  }
}

void test_exchanges(void) {
  static long source[2 * MOST_PES];
  long* dest = shmem_calloc(MOST_PES * MOST_PES, sizeof(long));
  for (size_t i = 0; i < 2 * MOST_PES; ++i) source[i] = datum(me, 0, i);
  shmem_broadcast(SHMEM_TEAM_WORLD, dest, source, 2, n_pes - 1);
  CHECK(dest[1] == datum(n_pes - 1, 0, 1));
  shmem_fcollectmem(SHMEM_TEAM_WORLD, dest, source, sizeof(long));
  for (int pe = 0; pe < n_pes; ++pe) CHECK(dest[pe] == datum(pe, 0, 0));
  shmem_alltoall(SHMEM_TEAM_WORLD, dest, source, 2);
  for (int pe = 0; pe < n_pes; ++pe) CHECK(dest[2 * pe + 1] == datum(pe, 0, 2 * me + 1));
  shmem_alltoalls(SHMEM_TEAM_WORLD, dest, source, 3, 2, 1);
  for (int pe = 0; pe < n_pes; ++pe) CHECK(dest[3 * pe] == datum(pe, 0, 2 * me));
  shmem_collect(SHMEM_TEAM_WORLD, dest, source, me);
  for (int pe = 0, at = 0; pe < n_pes; ++pe) {
    for (int i = 0; i < pe; ++i) CHECK(dest[at++] == datum(pe, 0, i));
  }
  shmem_free(dest);
}

/* The even and the odd PEs work at once, each without the others. */
void test_active_sets(void) {
  static long sync[SHMEM_SYNC_SIZE], source[2 * MOST_PES], dest[MOST_PES * MOST_PES], box;
  static long work[MOST_PES];
  static double complex z, z_work[1];
  const int start = me % 2, size = (n_pes - start + 1) / 2, rank = me / 2;
#define SET start, 1, size
#define MEMBER(index) (start + 2 * (index))
  for (int round = 0; round < 5; ++round) {
    for (size_t i = 0; i < 2 * MOST_PES; ++i) source[i] = datum(me, round, i);
    dest[0] = -1;
    shmem_broadcast64(dest, source, 1, size - 1, SET, sync);
    CHECK(dest[0] == (rank == size - 1 ? -1 : datum(MEMBER(size - 1), round, 0)));
    shmem_long_min_to_all(dest, source, 3, SET, work, sync);
    CHECK(dest[2] == datum(start, round, 2));
    shmem_fcollect64(dest, source, 1, SET, sync);
    for (int i = 0; i < size; ++i) CHECK(dest[i] == datum(MEMBER(i), round, 0));
    shmem_alltoall64(dest, source, 1, SET, sync);
    for (int i = 0; i < size; ++i) CHECK(dest[i] == datum(MEMBER(i), round, rank));
    shmem_alltoalls64(dest, source, 3, 2, 1, SET, sync);
    for (int i = 0; i < size; ++i) CHECK(dest[3 * i] == datum(MEMBER(i), round, 2 * rank));
    shmem_collect64(dest, source, rank + 1, SET, sync);
    for (int i = 0; i < size; ++i) CHECK(dest[i * (i + 3) / 2] == datum(MEMBER(i), round, i));
    z = 1 + I;
    shmem_complexd_sum_to_all(&z, &z, 1, SET, z_work, sync);
    CHECK(z == size * (1 + I));
  }
  shmem_barrier_all();
  for (int round = 0; round < 30; ++round) {
    shmem_p(&box, datum(me, round, 0), next);
    shmem_barrier(0, 0, n_pes, sync);
    CHECK(box == datum(previous, round, 0));
    shmem_sync(0, 0, n_pes, sync);
  }
  shmem_barrier_all();
  for (int i = 0; i < SHMEM_SYNC_SIZE; ++i) CHECK(sync[i] == SHMEM_SYNC_VALUE);
}
