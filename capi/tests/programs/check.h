/* What the test programs share. Each case is a function that all PEs run. */
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition) \
  ((condition) ? (void)0 \
               : (fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition), exit(1)))

/* Data that names its sender, its round and its place. */
static inline long datum(int pe, int round, size_t index) {
  return 1000000L * (pe + 1) + 1000L * round + (long)(index % 997);
}
