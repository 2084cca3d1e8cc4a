/* OpenSHMEM's profiling interface: every routine again, with a `p` before its name. */
#pragma once

#include "shmem.h"

#if defined(__cplusplus)
extern "C" {
#endif
#include "rocshmem/shmem/profiling.h"
#if defined(__cplusplus)
}
#endif
