// A translation unit that never calls init, and still sees the world.
#include <hip/hip_runtime.h>

#include <rocshmem/rocshmem.hpp>

using namespace rocshmem;

extern "C" __global__ void add_to_next(long* counter) {
  rocshmem_long_atomic_add(counter, rocshmem_my_pe() + 1,
                           (rocshmem_my_pe() + 1) % rocshmem_n_pes());
  rocshmem_quiet();
}

extern "C" void relay(long* counter) { add_to_next<<<1, 1>>>(counter); }
