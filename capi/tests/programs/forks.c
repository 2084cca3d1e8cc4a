/* Forks, but starts no thread, so its globals are shared. Private ones would get a notice. */
#define _DEFAULT_SOURCE
#include <shmem.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

enum { ROUNDS = 1200 };
static long word;

int main(void) {
  shmem_init();
  if (fork() == 0) _exit(++word < 0);
  CHECK(wait(NULL) > 0);
  for (int round = 0; round < ROUNDS; ++round) shmem_atomic_inc(&word, 1 - shmem_my_pe());
  shmem_finalize();
  CHECK(word == ROUNDS);
  return 0;
}
