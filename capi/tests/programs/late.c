/* Loads the library that its argument names while a thread writes a global, as Python may. */
#define _DEFAULT_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>

#include "check.h"

static atomic_long count;
static long word;

static void* work(void* stops) {
  long rounds = 0;
  for (; !*(atomic_int*)stops; ++rounds) ++count;
  CHECK(count == rounds);
  return NULL;
}

int main(int argc, char** argv) {
  pthread_t thread;
  atomic_int stops = 0;
  CHECK(argc == 2 && pthread_create(&thread, NULL, work, &stops) == 0);
  while (count == 0) sched_yield();
  void* library = dlopen(argv[1], RTLD_NOW);
  CHECK(library != NULL);
  void (*init)(void), (*finalize)(void), (*add)(long*, long, int);
  *(void**)&init = dlsym(library, "shmem_init");
  *(void**)&finalize = dlsym(library, "shmem_finalize");
  *(void**)&add = dlsym(library, "shmem_long_atomic_add");
  init();
  for (int round = 0; round < 1200; ++round) add(&word, 1, 0), add(&word, 1, 1);
  finalize();
  stops = 1;
  CHECK(pthread_join(thread, NULL) == 0 && word == 2400);
  return 0;
}
