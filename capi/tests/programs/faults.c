/* Runs the case that its argument names. The last PE is the odd one. */
#define _DEFAULT_SOURCE
#include <pthread.h>
#include <shmemx.h>
#include <time.h>
#include <unistd.h>

#include "check.h"

static int me, n_pes;
static long words[3], sync_words[SHMEM_SYNC_SIZE];

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static void timed_waits(void) {
  const double limit = 0.02;
  const int only_first[] = {0, 1, 1};
  const long values[] = {1, 0, 2};
  size_t indices[3];
  words[0] = 1;
  const double start = now();
  CHECK(shmemx_wait_until_for(words, SHMEM_CMP_GT, 1, limit) == SHMEMX_TIMED_OUT);
  CHECK(shmemx_wait_until_all_vector_for(words, 3, NULL, SHMEM_CMP_EQ, values, limit) ==
        SHMEMX_TIMED_OUT);
  CHECK(shmemx_wait_until_any_for(words, 3, only_first, SHMEM_CMP_EQ, 0, limit) == SIZE_MAX);
  CHECK(shmemx_long_wait_until_some_for(words, 3, indices, NULL, SHMEM_CMP_LT, 0, limit) == 0);
  CHECK(now() - start >= 4 * limit && now() - start < 400 * limit);

  CHECK(shmemx_wait_until_all_for(words, 3, only_first, SHMEM_CMP_EQ, 1, 0) == 0);
  CHECK(shmemx_wait_until_any_vector_for(words, 3, NULL, SHMEM_CMP_NE, values, 0) == 2);
  CHECK(shmemx_wait_until_some_vector_for(words, 3, indices, NULL, SHMEM_CMP_EQ, values, 0) == 2);
  CHECK(indices[0] == 0 && indices[1] == 1);
  CHECK(shmemx_wait_until_any_for(words, 0, NULL, SHMEM_CMP_EQ, 1, 1e300) == SIZE_MAX);

  shmem_barrier_all();
  if (me == 0) {
    usleep(20000);
    shmem_p(&words[2], 2L, n_pes - 1);
  } else if (me == n_pes - 1) {
    CHECK(shmemx_wait_until_all_vector_for(words, 3, NULL, SHMEM_CMP_EQ, values, 1e300) == 0);
    CHECK(words[2] == 2);
  }
}

static void communicate(void) {
  shmem_atomic_inc(words, (me + 1) % n_pes);
  shmem_barrier_all();
  CHECK(words[0] == 1);
  printf("the handler has communicated\n");
}

static void* sum_on(void* team) {
  team != NULL ? (void)shmem_sum_reduce(SHMEM_TEAM_WORLD, words, words + 1, 1)
               : shmem_long_sum_to_all(words, words + 1, 1, 0, 0, n_pes, words + 2, sync_words);
  return NULL;
}

/* The other PEs never join, so the odd one's two calls overlap. */
static void overlap(int is_odd, void* team) {
  pthread_t thread;
  if (!is_odd) shmem_wait_until(words, SHMEM_CMP_EQ, 1);
  CHECK(pthread_create(&thread, NULL, sum_on, team) == 0);
  sum_on(team);
}

static void end_the_job(const char* how, int is_odd) {
  long* blocks[] = {shmem_calloc(1, 100), shmem_calloc(1, 200)};
  shmem_team_t team;
  shmem_barrier_all();
#define IF(name) if (strcmp(how, name) == 0)
  IF("malloc_or_barrier") is_odd ? (void)shmem_malloc(8) : shmem_barrier_all();
  IF("finalize_or_barrier") {
    if (!is_odd) shmem_barrier_all();
    shmem_finalize();
  }
  IF("sizes") shmem_malloc(is_odd ? 8 : 16);
  IF("roots") shmem_broadcast(SHMEM_TEAM_WORLD, words, words, 1, is_odd);
  IF("types") {
    is_odd ? shmem_sum_reduce(SHMEM_TEAM_WORLD, (double*)blocks[0], (double*)blocks[1], 1)
           : shmem_sum_reduce(SHMEM_TEAM_WORLD, blocks[0], blocks[1], 1);
  }
#define SET 0, 0, n_pes
  IF("set_sizes") shmem_long_sum_to_all(blocks[0], blocks[1], 1 + is_odd, SET, words, sync_words);
  IF("set_roots") shmem_broadcast64(blocks[0], blocks[1], 1, is_odd, SET, sync_words);
  IF("set_fcollect_or_barrier") {
    is_odd ? shmem_barrier(SET, sync_words)
           : shmem_fcollect64(blocks[0], blocks[1], 1, SET, sync_words);
    shmem_barrier_all();
  }
  IF("overlap_on_team") overlap(is_odd, &team);
  IF("overlap_on_set") overlap(is_odd, NULL);
  IF("past_the_heap") shmem_getmem(words, blocks[0], 8 << 20 | 1, 0);
  IF("blocks") shmem_free(blocks[is_odd]);
  IF("triplets") shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, is_odd ? 99 : 1, NULL, 0, &team);
  IF("double_free") shmem_free(blocks[0]), shmem_free(blocks[0]);
  IF("alignment") shmem_align(24, 8);
  IF("negative_time") shmemx_wait_until_for(words, SHMEM_CMP_EQ, 0, -1);
  CHECK(!"the call returned");
}

int main(int argc, char** argv) {
  CHECK(argc == 2);
  const int has_handler = strcmp(argv[1], "early_handler") == 0;
  if (has_handler) atexit(communicate);
  shmem_init();
  me = shmem_my_pe();
  n_pes = shmem_n_pes();
  if (has_handler) return 0;
  if (strcmp(argv[1], "timed_waits") == 0) return timed_waits(), 0;
  end_the_job(argv[1], me == n_pes - 1);
}
