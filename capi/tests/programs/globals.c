/* A program's own use of its globals, which the library must not change. It runs the case that its
 * argument names. It forks and has threads, so its globals are shared only with -DUSES_POINTERS. */
#define _GNU_SOURCE
#include <errno.h>
#include <linux/futex.h>
#include <pthread.h>
#include <shmem.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

enum { PAGE = 64 << 10, LARGE = 512 << 20, MOST_RESIDENT_KIB = 150 << 10 };

static _Alignas(PAGE) char large[LARGE];
static long word, initialized = 5;
static atomic_long first, *const last = (atomic_long*)(large + 4 * PAGE);

/* Of early.c, whose constructor registers fork handlers that count in these. */
extern int *early_prepares, *early_children;

static int next(void) { return (shmem_my_pe() + 1) % shmem_n_pes(); }

/* Peers reach the variables themselves, and not a copy. */
static void communicate(void) {
  const long before = word;
  shmem_barrier_all();
  shmem_atomic_add(&word, shmem_g(&initialized, next()), next());
  shmem_barrier_all();
  CHECK(word == before + 5);
}

static int status_of(pid_t child) {
  int status = -1;
  CHECK(waitpid(child, &status, 0) == child);
  return status;
}

/* Whether a forked child finds that `holds`. */
#define IN_CHILD(holds) in_child(fork(), holds)
static int in_child(pid_t child, int (*holds)(void)) {
  if (child == 0) _exit(!holds());
  return status_of(child) == 0;
}

struct counter {
  pthread_t thread;
  atomic_long rounds;
  atomic_int stops;
};

static void* count(void* argument) {
  struct counter* counter = argument;
  for (; !counter->stops; ++counter->rounds) {
    ++first;
    ++*last;
  }
  return NULL;
}

static void start_counting(struct counter* counter) {
  CHECK(pthread_create(&counter->thread, NULL, count, counter) == 0);
  while (counter->rounds == 0) sched_yield();
}

static void stop_counting(struct counter* counter) {
  counter->stops = 1;
  CHECK(pthread_join(counter->thread, NULL) == 0);
  CHECK(first == counter->rounds && *last == counter->rounds);
}

static void busy_thread(void) {
  struct counter counter = {0};
  start_counting(&counter);
  for (int round = 0; round < 2; ++round) {
    shmem_init();
    communicate();
    shmem_finalize();
  }
  stop_counting(&counter);
}

static atomic_int futexes[2], sleepers;

/* On the first futex as one of this process, and on the second as one that processes share. */
static void* sleep_on(void* futex) {
  const int op = futex == futexes ? FUTEX_WAIT_PRIVATE : FUTEX_WAIT;
  const struct timespec limit = {30, 0};
  ++sleepers;
  CHECK(syscall(SYS_futex, futex, op, 0, &limit) == 0 || *(atomic_int*)futex == 1);
  return NULL;
}

static void sleep_across(void (*call)(void)) {
  pthread_t threads[2];
  futexes[0] = futexes[1] = sleepers = 0;
  for (int i = 0; i < 2; ++i) CHECK(pthread_create(&threads[i], NULL, sleep_on, &futexes[i]) == 0);
  while (sleepers < 2) sched_yield();
  usleep(50000);
  call();
  for (int i = 0; i < 2; ++i) {
    const struct timespec limit = {time(NULL) + 10, 0};
    futexes[i] = 1;
    syscall(SYS_futex, &futexes[i], i == 0 ? FUTEX_WAKE_PRIVATE : FUTEX_WAKE, 1);
    CHECK(pthread_timedjoin_np(threads[i], NULL, &limit) == 0);
  }
}

static void sleeping_threads(void) {
  sleep_across(shmem_init);
  sleep_across(shmem_finalize);
}

static int prepares, children;
static void note_prepare(void) { ++prepares; }
static void note_child(void) { ++children; }
static int sees_both_handlers(void) { return prepares == 1 && children == 1; }

static void fork_in_job(void) {
  shmem_init();
  CHECK(IN_CHILD(sees_both_handlers) && prepares == 1 && children == 0);
  communicate();
  shmem_finalize();
}

static void own_fork_handlers(void) {
  CHECK(pthread_atfork(note_prepare, NULL, note_child) == 0);
  fork_in_job();
}

#ifdef HAS_EARLY_LIBRARY
static void early_fork_handlers(void) {
  early_prepares = &prepares;
  early_children = &children;
  fork_in_job();
}
#endif

static int scribbles(void) {
  first = *last = -1;
  return 1;
}

static void fork_beside_thread(void) {
  struct counter counter = {0};
  shmem_init();
  start_counting(&counter);
  for (int round = 0; round < 10; ++round) CHECK(IN_CHILD(scribbles));
  stop_counting(&counter);
  shmem_finalize();
}

static int sees_one_instant(void) { return first == *last || first == *last + 1; }

static void fork_at_one_instant(void) {
  struct counter counter = {0};
  shmem_init();
  start_counting(&counter);
  for (int round = 0; round < 50; ++round) CHECK(IN_CHILD(sees_one_instant));
  stop_counting(&counter);
  shmem_finalize();
}

static int is_small(void) {
  struct rusage usage;
  return getrusage(RUSAGE_SELF, &usage) == 0 && usage.ru_maxrss < MOST_RESIDENT_KIB &&
         large[LARGE - 1] == 7;
}

static void untouched_array(void) {
  shmem_init();
  shmem_p(&large[LARGE - 1], 7, next());
  shmem_barrier_all();
  CHECK(IN_CHILD(is_small));
  shmem_finalize();
  CHECK(is_small());
}

static int has_guarded_value(void) {
  int ends[2];
  CHECK(pipe(ends) == 0 && write(ends[1], large, 1) == -1);
  return mprotect(large, PAGE, PROT_READ) == 0 && large[0] == 3;
}

static void guard_page(void) {
  large[0] = 3;
  CHECK(mprotect(large, PAGE, PROT_NONE) == 0);
  shmem_init();
  communicate();
  CHECK(IN_CHILD(has_guarded_value));
  shmem_finalize();
  CHECK(has_guarded_value());
}

static int writes_to_parent(void) { return large[0] = 9, word = -1; }

static void own_mapping(void) {
  const int flags = MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED;
  CHECK(mmap(large, PAGE, PROT_READ | PROT_WRITE, flags, -1, 0) == large);
  shmem_init();
  CHECK(IN_CHILD(writes_to_parent) && large[0] == 9 && word == 0);
  communicate();
  CHECK(shmem_g(large, next()) == 9);
  shmem_finalize();
}

static int has_own_copy(void) { return initialized++ == 5; }

static void closed_descriptors(void) {
  for (int descriptor = 3; descriptor < 1024; ++descriptor) close(descriptor);
  shmem_init();
  CHECK(IN_CHILD(has_own_copy));
  communicate();
  shmem_finalize();
}

static void second_job(void) {
  for (int round = 0; round < 2; ++round) {
    shmem_init();
    long* block = shmem_malloc(sizeof(long));
    *block = shmem_my_pe();
    communicate();
    CHECK(shmem_g(block, next()) == next());
    shmem_finalize();
  }
}

static int is_a_pe(void) {
  CHECK(getenv("ROCSHMEM_DEVICE") != NULL && *program_invocation_name != 0);
  shmem_init();
  communicate();
#ifdef USES_POINTERS
  const int is_near = shmem_team_n_pes(SHMEM_TEAM_SHARED) > 1;
  CHECK(is_near ? *(long*)shmem_ptr(&word, next()) == 5 : !shmem_ptr(&word, next()));
#endif
  shmem_finalize();
  return 1;
}

static void init_in_child(void) { CHECK(IN_CHILD(is_a_pe) && word == 0); }

static void exit_in_child(void) {
  atexit(shmem_finalize);
  shmem_init();
  const pid_t child = fork();
  if (child == 0) exit(0);
  CHECK(status_of(child) == 0);
  communicate();
}

int main(int argc, char** argv) {
  CHECK(argc == 2);
#define IF_NAMED(name) \
  if (strcmp(argv[1], #name) == 0) return name(), 0;
  IF_NAMED(busy_thread)
  IF_NAMED(sleeping_threads)
  IF_NAMED(own_fork_handlers)
#ifdef HAS_EARLY_LIBRARY
  IF_NAMED(early_fork_handlers)
#endif
  IF_NAMED(fork_beside_thread)
  IF_NAMED(fork_at_one_instant)
  IF_NAMED(untouched_array)
  IF_NAMED(guard_page)
  IF_NAMED(own_mapping)
  IF_NAMED(closed_descriptors)
  IF_NAMED(second_job)
  IF_NAMED(is_a_pe)
  IF_NAMED(init_in_child)
  IF_NAMED(exit_in_child)
  return 2;
}
