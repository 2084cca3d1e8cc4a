// Breadth-first search, a level at a time. Vertex v belongs to PE v % n_pes, which has its edges
// and its distance at index v / n_pes.
//
// A wave takes one vertex of the frontier, and its lanes take the edges. A lane claims a neighbour
// with an atomic on its owner, and the winner appends it to the owner's next frontier.
#include <rocshmem/device.hpp>

using namespace rocshmem;

constexpr unsigned UNREACHED = ~0U;

// As in main.rs: one PE's part of the search.
struct Counters {
  // The lengths of the two frontiers, which take turns.
  unsigned lengths[2];
  // The vertices of the current frontier that blocks have taken.
  unsigned taken;
  // The length of all PEs' next frontiers together.
  unsigned remaining;
  unsigned long long edges;
};

// A bit for each lane of a wave. The CPU back end takes either width.
#if defined(__CUDACC__)
using Mask = unsigned;
#else
using Mask = unsigned long long;
#endif
constexpr Mask ALL_LANES = ~Mask{0};

// Appends `value` to a list on `owner`, for each lane that `wants` to. The whole wave calls it, and
// makes one remote atomic for each owner.
__device__ void append(const Context<>& ctx, unsigned* list, unsigned* length, bool wants,
                       int owner, unsigned value) {
  const int lane = static_cast<int>(threadIdx.x % warpSize);
  for (Mask rest = __ballot_sync(ALL_LANES, wants); rest != 0;) {
    const int leader = __ffsll(static_cast<long long>(rest)) - 1;
    const int pe = __shfl_sync(ALL_LANES, owner, leader);
    const Mask lanes = __ballot_sync(ALL_LANES, wants && owner == pe);
    unsigned first = 0;
    if (lane == leader) first = atomic_fetch_add(ctx, length, __popcll(lanes), pe);
    first = __shfl_sync(ALL_LANES, first, leader);
    if ((lanes >> lane & 1) != 0)
      p(ctx, list + first + __popcll(lanes & ((Mask{1} << lane) - 1)), value, pe);
    rest &= ~lanes;
  }
}

// Visits the neighbours of `frontier`, whose vertices are `level` edges from the root.
extern "C" __global__ void __launch_bounds__(256)
    expand(Context<> ctx, const unsigned* __restrict__ starts, const unsigned* __restrict__ targets,
           unsigned* distances, const unsigned* frontier, unsigned* next, Counters* counters,
           unsigned level) {
  __shared__ unsigned batch;
  __shared__ unsigned long long edges;
  const unsigned lane = threadIdx.x % warpSize, waves = blockDim.x / warpSize;
  const unsigned length = counters->lengths[level % 2], pes = ctx.n_pes();
  unsigned seen = 0;
  if (threadIdx.x == 0) edges = 0;
  for (;;) {
    // Degrees differ widely, so blocks take their work as they go.
    if (threadIdx.x == 0) batch = atomicAdd(&counters->taken, waves);
    __syncthreads();
    const unsigned index = batch + threadIdx.x / warpSize;
    if (__syncthreads_and(index >= length)) break;
    if (index >= length) continue;

    const unsigned vertex = frontier[index], end = __ldg(starts + vertex + 1);
    for (unsigned first = __ldg(starts + vertex); first < end; first += warpSize) {
      const bool has_edge = first + lane < end;
      const unsigned target = has_edge ? __ldg(targets + first + lane) : 0;
      const int owner = static_cast<int>(target % pes);
      const bool is_new = has_edge && atomic_compare_swap(ctx, distances + target / pes, UNREACHED,
                                                          level + 1, owner) == UNREACHED;
      append(ctx, next, &counters->lengths[(level + 1) % 2], is_new, owner, target / pes);
      seen += has_edge ? 1 : 0;
    }
  }
  for (int step = warpSize / 2; step > 0; step /= 2)
    seen += __shfl_down_sync(ALL_LANES, seen, step);
  if (lane == 0) atomicAdd(&edges, seen);
  __syncthreads();
  if (threadIdx.x == 0) atomicAdd(&counters->edges, edges);
}

// One thread runs it after `expand`.
extern "C" __global__ void end_level(Context<> ctx, Counters* counters, unsigned level) {
  barrier_all(ctx);
  counters->lengths[level % 2] = 0;
  counters->taken = 0;
  // No PE leaves the reduction, and appends to the list just emptied, before all have entered it.
  reduce(ctx, &counters->remaining, &counters->lengths[(level + 1) % 2], 1, Sum{});
}
