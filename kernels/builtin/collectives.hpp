// The kernels behind the host's collectives. Sizes are in bytes. The host may start each
// before its stream's last has ended, so `await_earlier_kernels` precedes any access to what
// another may write.
#pragma once

#include <rocshmem/device.hpp>

#include "any_arithmetic.hpp"
#include "float_sum.hpp"
#include "spread.hpp"
#include "staged.hpp"
#include "ticket.hpp"
#include "wide_round.hpp"
#if !defined(__HIP__) && !defined(__CUDACC__)
#include "cpu_reduce.hpp"
#endif

namespace rocshmem::detail {

template <class P>
ROCSHMEM_INLINE void run_phase(abi::Phase phase, const P& plan) {
  if (phase == abi::Phase::Whole) {
    run<Block>(plan);
  } else if (phase == abi::Phase::Spread) {
    run_spread(plan);
  } else {
    Grid::act_as(blockIdx.x);
    // A captured graph may outlive its team, and the call's barriers may have failed.
    if (vendor::load(&sync_words(plan.team)->generation) == plan.team.data.generation &&
        vendor::load(&state_of(plan.team.data)->failed) == 0)
      plan.template tidy<Grid>();
  }
}

// An fcollect that reads its source once, since a large one does not stay in the cache.
struct Gather : Exchange<Team<>, char, false> {
  template <class Group>
  ROCSHMEM_INLINE void move() const {
    constexpr int DEPTH = 2;
    const bool is_aligned = (address_of(own_portion()) | address_of(source)) % sizeof(Chunk) == 0;
    if (!std::is_same_v<Group, Grid> || !is_aligned) return Exchange::move<Group>();
    const size_t chunks = count / sizeof(Chunk);
    const auto* from = reinterpret_cast<const Chunk*>(source);
    ROCSHMEM_NO_UNROLL
    for (size_t first = Group::rank(); first < chunks; first += size_t{DEPTH} * Group::size()) {
      Chunk loaded[DEPTH] = {};
      for_rows<DEPTH>(Group::size(), chunks - first,
                      [&](size_t i) { loaded[i] = from[first + i * Group::size()]; });
      for_each_member(team, [&](int pe) {
        auto* to = reinterpret_cast<Chunk*>(on_peer(team, own_portion(), pe)) + first;
        for_rows<DEPTH>(Group::size(), chunks - first,
                        [&](size_t i) { vendor::store_remote(to + i * Group::size(), loaded[i]); });
      });
    }
    const size_t done = chunks * sizeof(Chunk);
    for_each_member(team, [&](int pe) {
      copy_short<Group, Outbound, 1>(on_peer(team, own_portion() + done, pe), source + done,
                                     static_cast<unsigned>(count - done));
    });
    vendor::finish_remote_stores();
  }
};

}  // namespace rocshmem::detail

// NOLINTBEGIN(misc-definitions-in-headers): builtin.hip alone includes this.
using namespace rocshmem;

extern "C" {

__global__ void rocshmem_barrier(Team<> team, uint64_t ticket) {
  vendor::await_earlier_kernels();
  // The stream's earlier kernels may have posted to any queue.
  if (Block::rank() == 0 && detail::uses_network(team))
    net::complete_everything(detail::state_of(team.data));
  barrier<Block>(team);
  detail::show_ticket(team, ticket);
}

#define COLLECTIVE(name, ...)            \
  __global__ void __launch_bounds__(512) \
      rocshmem_##name(Team<> team, abi::Phase phase, char* dest, const char* source, __VA_ARGS__)

COLLECTIVE(broadcast, size_t bytes, int root) {
  vendor::await_earlier_kernels();
  detail::run_phase(phase, detail::Broadcast<Team<>, char>{{}, team, dest, source, bytes, root});
}

COLLECTIVE(fcollect, size_t bytes) {
  vendor::await_earlier_kernels();
  detail::run_phase(phase, detail::Gather{{{}, team, dest, source, bytes}});
}

COLLECTIVE(collect, size_t bytes, size_t capacity, uint64_t* total) {
  vendor::await_earlier_kernels();
  uint64_t sum = 0;
  detail::run_phase(phase,
                    detail::Collect<Team<>, char>{{}, team, dest, capacity, source, bytes, &sum});
  if (sum == 0) return;  // Only the grid's first thread has it.
  if (total != nullptr) {
    *total = sum;
  } else if (sum > capacity) {
    detail::decline(detail::state_of(team.data), Outcome::NoRoom, 0);
  }
}

COLLECTIVE(alltoall, size_t bytes) {
  vendor::await_earlier_kernels();
  detail::run_phase(phase, detail::Exchange<Team<>, char, true>{{}, team, dest, source, bytes});
}

COLLECTIVE(alltoalls, ptrdiff_t dest_stride, ptrdiff_t source_stride, size_t block, size_t count) {
  vendor::await_earlier_kernels();
  detail::run_phase(phase, detail::StridedAlltoall<Team<>, char>{
                               {}, team, dest, source, dest_stride, source_stride, block, count});
}

COLLECTIVE(alltoallv, const Portion* portions, size_t scale, size_t dest_count,
           size_t source_count) {
  vendor::await_earlier_kernels();
  const detail::Alltoallv<Team<>, char> plan{{},       team,  dest,       source,
                                             portions, scale, dest_count, source_count};
  // The plan checks each portion as it uses it. Checking all first names the cause before a peer
  // can see counts that disagree.
  for (int pe = 0; pe < team.n_pes(); ++pe) {
    const Portion portion = portions[pe];
    if (!plan.fits(pe, portion.dest_offset, portion.dest_count, dest_count) ||
        !plan.fits(pe, portion.source_offset, portion.source_count, source_count))
      return;
  }
  detail::run_phase(phase, plan);
}

// Mapped teams have this kernel and others the next, since one for both needs over 1 KiB of stack.
// Each kernel's early return lets the compiler drop the other's code.
COLLECTIVE(reduce, size_t bytes, abi::ElementType type, abi::ReduceOp op, abi::Reduction kind) {
  vendor::await_earlier_kernels();
  if (!detail::is_mapped(team)) return;
  detail::run_phase(phase, detail::Reduce<Team<>, char, detail::AnyArithmetic>{
                               {}, team, dest, source, bytes, {type, op, team.n_pes()}, kind});
}

#undef COLLECTIVE

__global__ void __launch_bounds__(512)
    rocshmem_reduce_across_nodes(Team<> team, char* dest, const char* source, size_t bytes,
                                 abi::ElementType type, abi::ReduceOp op, abi::Reduction kind) {
  vendor::await_earlier_kernels();
  if (detail::is_mapped(team)) return;
  detail::run<Block>(detail::Reduce<Team<>, char, detail::AnyArithmetic>{
      {}, team, dest, source, bytes, {type, op, team.n_pes()}, kind});
}

// These two serve mapped members in any job.
#define FLOAT_SUM                                                     \
  using Mapped = detail::Apart<Team<>, false>;                        \
  const Mapped mapped{team.data};                                     \
  const detail::FloatSum<Mapped> plan {                               \
    {                                                                 \
      {}, mapped, dest, source, bytes, {type, op, team.n_pes()}, kind \
    }                                                                 \
  }

// It leaves half of a multiprocessor's registers to other kernels.
__global__ void __launch_bounds__(512, 2)
    rocshmem_float_sum(Team<> team, char* dest, const char* source, size_t bytes,
                       abi::ElementType type, abi::ReduceOp op, abi::Reduction kind) {
  FLOAT_SUM;
  plan.find_places();
  vendor::await_earlier_kernels();
  detail::run_spread(plan);
}

// So does this with half the most workers, since the bound is the threads of two such blocks.
__global__ void __launch_bounds__(abi::MOST_WORKERS + 2 * abi::CLERK_THREADS, 1)
    rocshmem_short_float_sum(Team<> team, uint64_t ticket, abi::WideRounds rounds, char* dest,
                             const char* source, size_t bytes, abi::ElementType type,
                             abi::ReduceOp op, abi::Reduction kind) {
  vendor::await_earlier_kernels();
  FLOAT_SUM;
  if (detail::is_in_chunks(dest, source, bytes)) {
    detail::run_wide_rounds<detail::ByChunks>(plan, rounds);
  } else {
    detail::run_wide_rounds<detail::ByUnits>(plan, rounds);
  }
  detail::show_ticket(team, ticket);
}

#undef FLOAT_SUM

// `bytes` are as for the operation's other kernel. It leaves half of a multiprocessor's registers.
__global__ void __launch_bounds__(512, 2)
    rocshmem_staged(Team<> team, char* areas, uint32_t most_stripes, abi::Operation operation,
                    char* dest, const char* source, size_t bytes, int root, abi::ElementType type,
                    abi::ReduceOp op, abi::Reduction kind) {
  vendor::await_earlier_kernels();
  const size_t all = bytes * team.n_pes();
  auto* from = const_cast<char*>(source);
  detail::StagedCall call{
      team,  {operation, 0, bytes}, {from, bytes, 0, bytes},  {dest, bytes, bytes, all},
      areas, most_stripes,          {type, op, team.n_pes()}, kind};
  if (operation == abi::Operation::Broadcast) {
    call.signature.detail = root;
    if (team.my_pe() != root) call.sent.only = team.n_pes();
    call.received = {dest, bytes, 0, bytes, root};
  } else if (operation == abi::Operation::Alltoall) {
    call.sent = {from, bytes, bytes, all};
  } else if (operation == abi::Operation::Reduce) {
    call.signature.detail = detail::reduction_detail(type, op, kind);
    call.received = {dest, bytes, 0, bytes, team.my_pe()};
    if (kind == abi::Reduction::Scatter) call.sent = {from, bytes, bytes, all};
    if (kind == abi::Reduction::All) {
      const size_t slice = detail::slice_bytes(bytes, team.n_pes());
      call.sent = {from, slice, slice, bytes};
      call.received = {dest, slice, slice, bytes};
    }
  }
  call.signature.layout.dest = detail::OUTSIDE_THE_HEAP;
  detail::run_staged(call);
}

}  // extern "C"
// NOLINTEND(misc-definitions-in-headers)
