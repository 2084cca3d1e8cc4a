/* The heap grows and shrinks beside the global variables, and statistics count the calls. */
#include <shmem.h>

#include "check.h"

static long global;

int main(void) {
  shmem_init();
  const int me = shmem_my_pe();
  const int next = (me + 1) % shmem_n_pes();
  const int previous = (me + shmem_n_pes() - 1) % shmem_n_pes();
  shmem_team_t team;
  CHECK(shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, shmem_n_pes(), NULL, 0, &team) == 0);
  CHECK(shmem_malloc((size_t)1 << 59) == NULL);

  const size_t count = ((size_t)3 << 30) / sizeof(long);
  long* large = shmem_malloc(count * sizeof(long));
  CHECK(large != NULL);
  long* last = large + count - 1;
  shmem_long_p(last, datum(me, 0, 0), next);
  shmem_long_p(&global, datum(me, 1, 0), next);
  shmem_long_atomic_set(large, 1, next);
  shmem_barrier_all();
  CHECK(*last == datum(previous, 0, 0) && global == datum(previous, 1, 0));
  CHECK(shmem_long_g(last, next) == datum(me, 0, 0));
  CHECK(shmem_long_sum_reduce(team, large, large, 1) == 0 && *large == shmem_n_pes());
  CHECK(shmem_addr_accessible(last, next));
  shmem_free(large);
  CHECK(!shmem_addr_accessible(last, next) && shmem_addr_accessible(&global, next));
  shmem_finalize();
  return 0;
}
