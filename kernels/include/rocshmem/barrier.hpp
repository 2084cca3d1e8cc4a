// Barrier and sync of all PEs. One group on each PE calls them, one call at a time.
#pragma once

#include "ordering.hpp"
#include "waits.hpp"

namespace rocshmem {
namespace detail {

// One round of direct stores. Each channel has a word for each PE after the users' part of the
// heap, which holds the number of barriers that PE has entered. Counts never reset, and a peer is
// at most one ahead.
template <class Group, class Ctx>
ROCSHMEM_INLINE bool meet(const Ctx& ctx, abi::Channel channel) {
  const int me = ctx.my_pe();
  auto* entered = reinterpret_cast<uint64_t*>(ctx.data.heap + ctx.data.heap_size) +
                  static_cast<size_t>(channel) * ctx.n_pes();
  const uint64_t epoch = vendor::load(entered + me) + 1;
  pool_stores<Group>();  // All have read the count, and their earlier stores precede the fence.
  const int first = static_cast<int>(Group::rank());
  const int step = static_cast<int>(Group::size());
  // Release for the stores below. Every peer acquires it before it leaves, which completes this
  // PE's puts as a quiet would.
  if (first < ctx.n_pes()) vendor::fence_acq_rel();
  for (int pe = first; pe < ctx.n_pes(); pe += step)
    vendor::store(on_peer(ctx, entered + me, pe), epoch);
  bool ok = true;
  for (int pe = first; ok && pe < ctx.n_pes(); pe += step) {
    ok = await(state_of(ctx.data), Operation::Barrier, pe, entered + pe, Cmp::Ge, epoch).ok;
  }
  return !Group::any(!ok);
}

}  // namespace detail

// Completes the group's operations, and waits for all PEs. False if the job has failed.
template <class Group = Thread, class Ctx>
ROCSHMEM_INLINE bool barrier_all(const Ctx& ctx) {
  return detail::meet<Group>(ctx, abi::Channel::Kernel);
}

// Waits for all PEs. It promises to complete the group's local stores only.
template <class Group = Thread, class Ctx>
ROCSHMEM_INLINE bool sync_all(const Ctx& ctx) {
  return detail::meet<Group>(ctx, abi::Channel::Kernel);
}

}  // namespace rocshmem
