// The local steps of conjugate gradients, with the diagonal as the preconditioner.
//
// The rows are cut into SEGMENTS, whatever the number of PEs. An inner product is one sum for each
// segment, which its owner alone contributes to the reduction. So every rounding is the same on any
// number of PEs, and all PEs take the same decisions.
#include <rocshmem/device.hpp>

using namespace rocshmem;

constexpr uint32_t SEGMENTS = 256;
constexpr uint32_t MOST_THREADS = 256;

// `Verdict` and `Status` in solver.rs.
enum class Verdict : uint64_t { Open, Converged, NotPositiveDefinite };
struct SolveStatus {
  Verdict verdict;
  uint64_t iterations;
  double squared_residual;
};

// `System` in solver.rs. Rows are this PE's, and `direction` has the ghost elements after them.
struct System {
  const uint32_t* segment_starts;
  const uint32_t* row_starts;
  const uint32_t* columns;
  const double* values;
  const double* diagonal;
  double* solution;
  double* residual;
  double* direction;
  double* product;
  double* partial;  // Two sums for each segment of the whole matrix.
  SolveStatus* status;
  uint32_t first_segment;
  uint32_t segments;
};

// The block's size is a power of two.
__device__ double block_sum(double value) {
  __shared__ double terms[MOST_THREADS];
  __syncthreads();  // Parts this call from the last one's read.
  terms[threadIdx.x] = value;
  for (uint32_t half = blockDim.x / 2; half > 0; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half) terms[threadIdx.x] += terms[threadIdx.x + half];
  }
  __syncthreads();
  return terms[0];
}

__device__ double total(const double* sums) {
  double sum = 0;
  for (uint32_t i = threadIdx.x; i < SEGMENTS; i += blockDim.x) sum += sums[i];
  return block_sum(sum);
}

// Another block may be setting the verdict, and a block's threads must agree.
__device__ bool is_over(const System& system) {
  return Block::any(system.status->verdict != Verdict::Open);
}

__device__ bool is_reporter() { return blockIdx.x == 0 && threadIdx.x == 0; }

// Calls `step(row, terms)` for every row, and stores the segments' sums of its `SUMS` terms.
template <int SUMS, class Step>
__device__ void for_rows(const System& system, Step step) {
  for (uint32_t segment = blockIdx.x; segment < system.segments; segment += gridDim.x) {
    double terms[2] = {};
    for (uint32_t row = system.segment_starts[segment] + threadIdx.x;
         row < system.segment_starts[segment + 1]; row += blockDim.x) {
      step(row, terms);
    }
    for (int i = 0; i < SUMS; ++i) {
      const double sum = block_sum(terms[i]);
      if (threadIdx.x == 0) system.partial[i * SEGMENTS + system.first_segment + segment] = sum;
    }
  }
}

// Multiplies the direction by the matrix. The sum is the curvature along it.
extern "C" __global__ void multiply(System system) {
  if (is_over(system)) return;
  for_rows<1>(system, [&](uint32_t row, double* terms) {
    double sum = 0;
    for (uint32_t i = system.row_starts[row]; i < system.row_starts[row + 1]; ++i) {
      sum += system.values[i] * system.direction[system.columns[i]];
    }
    system.product[row] = sum;
    terms[0] += sum * system.direction[row];
  });
}

// Moves along the direction. The sums are the residual's squared norms, weighted and plain.
extern "C" __global__ void advance(System system, const double* curvatures, const double* norms) {
  if (is_over(system)) return;
  const double curvature = total(curvatures);
  if (!(curvature > 0)) {
    if (is_reporter()) system.status->verdict = Verdict::NotPositiveDefinite;
    return;
  }
  const double step = total(norms) / curvature;
  for_rows<2>(system, [&](uint32_t row, double* terms) {
    system.solution[row] += step * system.direction[row];
    const double residual = system.residual[row] -= step * system.product[row];
    terms[0] += residual * residual / system.diagonal[row];
    terms[1] += residual * residual;
  });
}

// Ends the solve, or chooses the next direction.
extern "C" __global__ void turn(System system, const double* old_norms, const double* norms,
                                double squared_goal) {
  if (is_over(system)) return;
  const double squared_residual = total(norms + SEGMENTS);
  if (is_reporter()) {
    ++system.status->iterations;
    system.status->squared_residual = squared_residual;
    if (squared_residual <= squared_goal) system.status->verdict = Verdict::Converged;
  }
  const double old_norm = total(old_norms);
  const double kept = total(norms) / old_norm;
  for_rows<0>(system, [&](uint32_t row, double* /*terms*/) {
    system.direction[row] =
        system.residual[row] / system.diagonal[row] + kept * system.direction[row];
  });
}
