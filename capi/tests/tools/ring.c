/* Uses globals, the heap and a team. With an argument, it then has the bug that this names. */
#include <shmem.h>

#include "../programs/check.h"

static long inbox[4];
static long sum = -1;
/* The only pointer to a block that lives until exit, which is no leak. */
static char* kept;

int main(int argc, char** argv) {
  kept = malloc(8);
  shmem_init();
  const int me = shmem_my_pe(), n_pes = shmem_n_pes();
  const int next = (me + 1) % n_pes, previous = (me + n_pes - 1) % n_pes;
  long* word = shmem_calloc(1, sizeof *word);
  shmem_long_p(&inbox[3], me, next);
  shmem_long_atomic_inc(word, next);
  shmem_barrier_all();
  CHECK(inbox[3] == previous && *word == 1);

  shmem_team_t team;
  CHECK(shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, n_pes, NULL, 0, &team) == 0);
  CHECK(shmem_long_sum_reduce(team, &sum, word, 1) == 0 && sum == n_pes);
  shmem_team_destroy(team);

  if (argc > 1 && strcmp(argv[1], "global_overflow") == 0) inbox[argc + 2] = 1;
  if (argc > 1 && strcmp(argv[1], "heap_overflow") == 0) kept[argc + 6] = 1;
  shmem_free(word);
  shmem_finalize();
  puts("check: passed");
}
