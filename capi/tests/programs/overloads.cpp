// <shmem.h> from C++, under a profiler that replaces one routine.
#include <pshmem.h>

#include "check.h"

static int intercepted;

void shmem_double_p(double* dest, double value, int pe) {
  ++intercepted;
  pshmem_double_p(dest, value, pe);
}

int main() {
  static double real;
  static long flag;
  static uint64_t signal;
  static unsigned char bits;
  shmem_init();
  const int n_pes = shmem_n_pes();
  const int next = (shmem_my_pe() + 1) % n_pes;
  shmem_p(&real, 2.5, next);
  shmem_fence();
  shmem_atomic_set(SHMEM_CTX_DEFAULT, &flag, 1L, next);
  shmem_wait_until(&flag, SHMEM_CMP_EQ, 1);
  CHECK(real == 2.5 && intercepted == 1);
  shmem_signal_add(SHMEM_CTX_DEFAULT, &signal, 2, next);
  shmem_wait_until(&signal, SHMEM_CMP_EQ, 2);
  bits = 1U << shmem_my_pe();
  CHECK(shmem_or_reduce(SHMEM_TEAM_WORLD, &bits, &bits, 1) == 0 && bits == (1 << n_pes) - 1);
  CHECK(shmem_sync(SHMEM_TEAM_WORLD) == 0);
  shmem_finalize();
}
