/* Clears a static array by giving its pages back. */
#define _DEFAULT_SOURCE
#include <shmem.h>
#include <sys/mman.h>

#include "check.h"

enum { PAGE = 64 << 10 };
static _Alignas(PAGE) volatile char arena[PAGE];

int main(void) {
  shmem_init();
  shmem_char_p((char*)arena, 1, 1 - shmem_my_pe());
  shmem_barrier_all();
  CHECK(arena[0] == 1);
  CHECK(madvise((char*)arena, PAGE, MADV_DONTNEED) == 0 && arena[0] == 0);
  shmem_finalize();
  return 0;
}
