/* Takes the steps that its arguments name, in their order. A number is a global exit. */
#include <mpi.h>
#include <shmem.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../programs/check.h"

static int uses_mpi;

static void sum_with_mpi(void) {
  int one = 1, sum = 0, size = 0;
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  CHECK(sum == size && size > 1);
}

static void communicate_at_exit(void) {
  CHECK(shmem_malloc(8) != NULL);
  if (!uses_mpi) return;
  shmem_finalize();
  sum_with_mpi();
  MPI_Finalize();
}

/* The last PE ends the job while the others wait: in MPI, if the program uses it. */
static void exit_globally(int status) {
  printf("unflushed\n");
  shmem_barrier_all();
  if (shmem_my_pe() == shmem_n_pes() - 1) shmem_global_exit(status);
  if (uses_mpi) MPI_Barrier(MPI_COMM_WORLD);
  shmem_barrier_all();
  CHECK(!"the global exit has not ended this PE");
}

int main(int argc, char** argv) {
  static char buffer[BUFSIZ];
  setvbuf(stdout, buffer, _IOFBF, sizeof buffer);
  int answer = -1;
  for (int i = 1; i < argc; i++) {
    const char* step = argv[i];
    uses_mpi |= strncmp(step, "MPI_", 4) == 0;
    if (strcmp(step, "shmem_init") == 0) {
      shmem_init();
    } else if (strcmp(step, "atexit") == 0) {
      atexit(communicate_at_exit);
    } else if (strcmp(step, "shmem_malloc") == 0) {
      CHECK(shmem_malloc(8) != NULL);
    } else if (strcmp(step, "shmem_finalize") == 0) {
      shmem_finalize();
    } else if (strcmp(step, "MPI_Init") == 0) {
      CHECK(MPI_Init(NULL, NULL) == MPI_SUCCESS);
    } else if (strcmp(step, "MPI_Init_thread") == 0) {
      CHECK(MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &answer) == MPI_SUCCESS);
      CHECK(answer == MPI_THREAD_MULTIPLE);
    } else if (strcmp(step, "MPI_Initialized") == 0) {
      CHECK(MPI_Initialized(&answer) == MPI_SUCCESS && answer == 1);
    } else if (strcmp(step, "MPI_Allreduce") == 0) {
      sum_with_mpi();
    } else if (strcmp(step, "MPI_Finalize") == 0) {
      CHECK(MPI_Finalize() == MPI_SUCCESS);
    } else {
      exit_globally(atoi(step));
    }
  }
}
