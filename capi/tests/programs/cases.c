/* Runs the case that its argument names, or with `all`, every case of cases.h. */
#define _GNU_SOURCE
#include "cases.h"

#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

int me, n_pes, next, previous;
static long word, other_word;

#ifdef PRIVATE_GLOBALS
/* A program that can fork without running the handlers keeps its globals private. */
int (*const keeps_globals_private)(int (*)(void*), void*, int, void*, ...) = clone;
int are_globals_shared = 0;
#else
int are_globals_shared = 1;
#endif

static void learn_place(void) {
  me = shmem_my_pe();
  n_pes = shmem_n_pes();
  next = (me + 1) % n_pes;
  previous = (me + n_pes - 1) % n_pes;
}

static void start(void) {
  shmem_init();
  learn_place();
}

static int is_initialized(void) {
  int answer = -1;
  shmem_query_initialized(&answer);
  return answer;
}

static void all(void) {
  int provided = -1;
  CHECK(shmem_init_thread(SHMEM_THREAD_MULTIPLE, &provided) == 0);
  CHECK(provided == SHMEM_THREAD_MULTIPLE);
  learn_place();
#define RUN(name) test_##name(), shmem_barrier_all();
  CASES(RUN)
  shmem_finalize();
}

/* PE 1 closes the file that its globals are in. */
static void all_with_one_private(void) {
  if (strcmp(getenv("ROCSHMEM_PE"), "1") == 0) {
    for (int descriptor = 3; descriptor < 1024; ++descriptor) close(descriptor);
  }
  are_globals_shared = 0;
  all();
}

static void repeated_init(void) {
  int major, minor;
  char name[SHMEM_MAX_NAME_LEN];
  shmem_info_get_version(&major, &minor);
  shmem_info_get_name(name);
  CHECK(major == SHMEM_MAJOR_VERSION && minor == SHMEM_MINOR_VERSION);
  CHECK(strcmp(name, SHMEM_VENDOR_STRING) == 0);
  for (int round = 1; round <= 3; ++round) {
    CHECK(!is_initialized());
    start();
    shmem_init();
    shmem_finalize();
    CHECK(is_initialized());
    shmem_ctx_t ctx;
    CHECK(shmem_ctx_create(0, &ctx) == 0);
    shmem_atomic_add(&word, 1, next);
    if (me == 0) shmem_p(ctx, &other_word, round, next);
    shmem_finalize();
    /* Globals keep their values, and finalize completes every context. */
    CHECK(word == round && other_word == (previous == 0 ? round : 0));
  }
}

static void finalize_at_exit(void) {
  atexit(shmem_finalize);
  shmem_init();
}

static void implicit_finalize(void) {
  start_pes(0);
  start_pes(0);
  /* PE 0 is at its exit long before the others read from it. */
  word = datum(_my_pe(), 0, 0);
  shmem_barrier_all();
  if (_my_pe() == 0) return;
  usleep(200000);
  CHECK(shmem_long_g(&word, 0) == datum(0, 0, 0));
}

static void forking(void) {
  start();
  word = 1;
  const pid_t child = fork();
  if (child == 0) {
    CHECK(word == 1);
    word = 2;
    exit(0);
  }
  int status = -1;
  CHECK(waitpid(child, &status, 0) == child && status == 0);
  shmem_barrier_all();
  CHECK(word == 1 && shmem_g(&word, next) == 1);
  shmem_finalize();
}

static void sized_heap(void) {
  start();
  CHECK(shmem_malloc(3250586) != NULL);
  CHECK(shmem_malloc(1 << 20) == NULL);
  shmem_finalize();
}

static void large_alignments(void) {
  start();
  for (size_t alignment = 4 << 20; alignment <= 128 << 20; alignment *= 2) {
    long* block = shmem_align(alignment, sizeof(long));
    CHECK(block != NULL && (uintptr_t)block % alignment == 0);
    shmem_p(block, datum(me, 0, 0), next);
    shmem_barrier_all();
    CHECK(*block == datum(previous, 0, 0));
    shmem_free(block);
  }
  CHECK(shmem_align((size_t)1 << 60, 8) == NULL);
  shmem_finalize();
}

static void refused_init(void) {
  int provided;
  CHECK(shmem_init_thread(SHMEM_THREAD_SINGLE, &provided) != 0 && !is_initialized());
}

/* The last PE does something that ends the job, while the others wait for ever. */
static void ending(const char* how) {
  long local = 0;
  shmem_ctx_t ctx;
  shmem_team_t team;
  if (strcmp(how, "before_init") == 0) shmem_quiet();
  start();
  shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, n_pes, NULL, 0, &team);
  shmem_team_create_ctx(team, 0, &ctx);
  shmem_team_destroy(team);
  if (me != n_pes - 1) shmem_wait_until(&word, SHMEM_CMP_EQ, 1);
  printf("unflushed");
  if (strcmp(how, "global_exit") == 0) shmem_global_exit(7);
  if (strcmp(how, "error_exit") == 0) exit(5);
  if (strcmp(how, "bad_pe") == 0) shmem_p(&word, 1, n_pes);
  if (strcmp(how, "bad_address") == 0) shmem_p(&local, 1, 0);
  if (strcmp(how, "bad_size") == 0) shmem_get(&local, &word, SIZE_MAX / 4, 0);
  if (strcmp(how, "bad_wide") == 0) shmem_longdouble_g(NULL, 0);
  if (strcmp(how, "bad_free") == 0) shmem_free(&word);
  if (strcmp(how, "bad_comparison") == 0) shmem_test(&word, 6, 0);
  if (strcmp(how, "bad_context") == 0) shmem_p(ctx, &word, 1, 0);
  if (strcmp(how, "bad_set") == 0) shmem_barrier(0, 1, n_pes, &word);
  CHECK(!"the call returned");
}

int main(int argc, char** argv) {
  CHECK(argc == 2);
#define IF_NAMED(name) \
  if (strcmp(argv[1], #name) == 0) return name(), 0;
  IF_NAMED(all)
  IF_NAMED(all_with_one_private)
  IF_NAMED(large_alignments)
  IF_NAMED(repeated_init)
  IF_NAMED(implicit_finalize)
  IF_NAMED(finalize_at_exit)
  IF_NAMED(forking)
  IF_NAMED(sized_heap)
  IF_NAMED(refused_init)
  ending(argv[1]);
}
