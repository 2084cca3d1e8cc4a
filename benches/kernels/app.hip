// The `jacobi` case: the example's kernel, and its relaxation alone for the host-driven baseline.
#include "jacobi.hip"  // NOLINT(bugprone-suspicious-include)

extern "C" __global__ void relax_rows(const double* old, double* next, uint32_t rows,
                                      uint32_t size) {
  const uint32_t first = blockIdx.x * rows / gridDim.x;
  const size_t skipped = size_t{first} * (size + 2);
  relax(old + skipped, next + skipped, (blockIdx.x + 1) * rows / gridDim.x - first, size);
}
