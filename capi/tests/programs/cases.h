/* The cases of cases.c that run between one init and one finalize. */
#pragma once

#include <shmem.h>

#include "check.h"

/* clang-format off */
#define CASES(X) \
  X(statics) X(long_runs) X(blocks) X(signals) X(atomics) X(waits) X(locks) X(threads) X(memory) X(teams) \
  X(contexts) X(scans) X(wide_reductions) X(exchanges) X(active_sets)
/* clang-format on */

#define DECLARE(name) void test_##name(void);
CASES(DECLARE)
#undef DECLARE

extern int me, n_pes, next, previous, are_globals_shared;
