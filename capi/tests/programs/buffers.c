/* Members pass different buffers to a collective:
 *   buffers COLLECTIVE team|set heap|global source|dest COUNT
 * The job must fail, or give right data. With `in_place` for the fourth argument the buffers are
 * alike, and the source is in the destination. */
#include <shmem.h>

#include "check.h"

enum { MOST = 4 * 3000, SHIFT = 16 };

static long buffers[2][2 * MOST + SHIFT], sync_words[SHMEM_SYNC_SIZE], work[MOST];
static int me, n_pes, is_team;

#define SET 0, 0, n_pes
#define WORLD SHMEM_TEAM_WORLD
#define IS(argument, text) (strcmp(argument, text) == 0)

static void expect(long found, long expected) {
  if (found == expected) return;
  fprintf(stderr, "wrong data\n");
  shmem_global_exit(3);
}

static void sum(long* dest, const long* source, size_t count) {
  is_team ? (void)shmem_sum_reduce(WORLD, dest, source, count)
          : shmem_long_sum_to_all(dest, source, (int)count, SET, work, sync_words);
  for (size_t i = 0; i < count; ++i)
    expect(dest[i], (datum(0, 0, i) + datum(n_pes - 1, 0, i)) * n_pes / 2);
}

static void broadcast(long* dest, const long* source, size_t count) {
  is_team ? (void)shmem_broadcast(WORLD, dest, source, count, 0)
          : shmem_broadcast64(dest, source, count, 0, SET, sync_words);
  for (size_t i = 0; i < count && (is_team || me != 0); ++i) expect(dest[i], datum(0, 0, i));
}

static void fcollect(long* dest, const long* source, size_t count) {
  is_team ? (void)shmem_fcollect(WORLD, dest, source, count)
          : shmem_fcollect64(dest, source, count, SET, sync_words);
  for (size_t i = 0; i < count * n_pes; ++i) expect(dest[i], datum(i / count, 0, i % count));
}

static void collect(long* dest, const long* source, size_t count) {
  is_team ? (void)shmem_collect(WORLD, dest, source, count)
          : shmem_collect64(dest, source, count, SET, sync_words);
  for (size_t i = 0; i < count * n_pes; ++i) expect(dest[i], datum(i / count, 0, i % count));
}

static void alltoall(long* dest, const long* source, size_t count) {
  is_team ? (void)shmem_alltoall(WORLD, dest, source, count)
          : shmem_alltoall64(dest, source, count, SET, sync_words);
  for (size_t i = 0; i < count * n_pes; ++i)
    expect(dest[i], datum(i / count, 0, me * count + i % count));
}

static void alltoalls(long* dest, const long* source, size_t count) {
  is_team ? (void)shmem_alltoalls(WORLD, dest, source, 2, 1, count)
          : shmem_alltoalls64(dest, source, 2, 1, count, SET, sync_words);
  for (size_t i = 0; i < count * n_pes; ++i)
    expect(dest[2 * i], datum(i / count, 0, me * count + i % count));
}

int main(int argc, char** argv) {
  CHECK(argc == 6);
  shmem_init();
  me = shmem_my_pe();
  n_pes = shmem_n_pes();
  is_team = IS(argv[2], "team");
  const size_t count = strtoul(argv[5], NULL, 10), shift = me == 1 ? SHIFT : 0;
  CHECK(count * n_pes <= MOST);
  long* dest = IS(argv[3], "heap") ? shmem_calloc(1, sizeof buffers) : (long*)buffers;
  long* source = dest + sizeof buffers[0] / sizeof(long);
  if (IS(argv[4], "source")) source += shift;
  if (IS(argv[4], "dest")) dest += shift;
  if (IS(argv[4], "in_place")) source = dest + (IS(argv[1], "fcollect") ? me * count : 0);
  for (size_t i = 0; i < count * n_pes; ++i) source[i] = datum(me, 0, i);
  shmem_barrier_all();
#define IF_NAMED(name) \
  if (IS(argv[1], #name)) return name(dest, source, count), shmem_finalize(), 0;
  IF_NAMED(sum)
  IF_NAMED(broadcast)
  IF_NAMED(fcollect)
  IF_NAMED(collect)
  IF_NAMED(alltoall)
  IF_NAMED(alltoalls)
  return 2;
}
