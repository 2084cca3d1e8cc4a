/* The specification requires this header, although there are no extensions to declare. */
#include "shmem.h"
