// Forks, and with THREADS starts a thread. Private globals get a notice.
#include <shmem.h>
#include <sys/wait.h>
#include <unistd.h>

#include <iostream>
#include <thread>

static long word;

int main() {
  constexpr long ROUNDS = 1200;
#if THREADS
  std::thread([] {}).join();
#endif
  shmem_init();
  if (fork() == 0) _exit(0);
  wait(nullptr);
  for (long round = 0; round < ROUNDS; ++round) shmem_atomic_inc(&word, 1 - shmem_my_pe());
  shmem_finalize();
  std::cout << word << '\n';
  return word == ROUNDS ? 0 : 1;
}
