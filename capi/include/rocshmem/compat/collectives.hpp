// Barriers and collectives.
#pragma once

#include "operations.hpp"

namespace rocshmem_compat {

#if defined(ROCSHMEM_RUNTIME)

// For calls that return nothing: a bad root or a destroyed team fails the job.
ROCSHMEM_INLINE void fail_if_declined(const Context& members, abi::Operation operation, int root,
                                      native::Status status) {
  if (status || status.outcome == abi::Outcome::JobFailed) return;
  const bool is_root_bad = status.outcome == abi::Outcome::BadRoot;
  native::detail::report(native::detail::state_of(members.data),
                         is_root_bad ? abi::Problem::BadPe : abi::Problem::Destroyed, operation,
                         root, nullptr, members.n_pes(), 0);
}

template <class Group>
ROCSHMEM_INLINE void device_barrier(Handle team) {
  const Context members = context(team);
  fail_if_declined(members, abi::Operation::Barrier, 0, native::barrier<Group>(members));
}

template <class Group, class T>
ROCSHMEM_INLINE int device_reduce(Handle team, T* dest, const T* source, size_t count,
                                  abi::ReduceOp op, abi::Reduction kind) {
  using Arithmetic = native::detail::Arithmetic<Number<T>>;
  const Context members = context(team);
  const native::detail::Reduce<Context, Number<T>, Arithmetic> plan{
      {},
      members,
      reinterpret_cast<Number<T>*>(dest),
      reinterpret_cast<const Number<T>*>(source),
      count,
      Arithmetic{op},
      kind};
  return native::detail::run<Group>(plan) ? rocshmem::ROCSHMEM_SUCCESS : rocshmem::ROCSHMEM_ERROR;
}

// The device library takes one array of portions. They are put together in the team's staging
// bytes, after the part that the alltoallv itself uses.
template <class T>
ROCSHMEM_INLINE void device_alltoallv(Handle team, T* dest, const size_t* dest_counts,
                                      const size_t* dest_offsets, const T* source,
                                      const size_t* source_counts, const size_t* source_offsets) {
  const Context members = context(team);
  const size_t n_pes = members.n_pes();
  auto* portions = reinterpret_cast<abi::Portion*>(native::detail::staging(members)) + n_pes;
  if (2 * n_pes * sizeof(abi::Portion) > abi::STAGING_BYTES) {
    native::detail::report(native::detail::state_of(members.data), abi::Problem::BadPortion,
                           abi::Operation::Alltoall, members.n_pes() - 1, dest, 0, 0);
    return;
  }
  // A Session synchronizes the block, whose last collective is then done with the staging bytes. It
  // also finds a destroyed team, whose slot may be another team's by now.
  if (!native::detail::Session<Block, Context>(members, {}).is_live())
    return fail_if_declined(members, abi::Operation::Alltoall, 0, {abi::Outcome::InvalidTeam});
  for (size_t pe = Block::rank(); pe < n_pes; pe += Block::size())
    portions[pe] = {dest_offsets[pe], dest_counts[pe], source_offsets[pe], source_counts[pe]};
  native::alltoallv<Block>(members, words(dest), words(source), portions);
}

#endif

ROCSHMEM_BOTH void barrier(Handle team) {
  ROCSHMEM_BY_SIDE(device_barrier<Thread>(team), rocshmem_rs_barrier(team, nullptr));
}

}  // namespace rocshmem_compat

// NOLINTBEGIN(bugprone-macro-parentheses): T is a type.
namespace rocshmem {

// The device library's sync is its barrier.
#define ROCSHMEM_BARRIERS(Side, name, suffix, call)                                 \
  Side void rocshmem_##name##_all##suffix() { call(rocshmem_compat::WORLD); }       \
  Side void rocshmem_ctx_##name##suffix(rocshmem_ctx_t ctx, rocshmem_team_t team) { \
    call(rocshmem_compat::handle(ctx, team));                                       \
  }
#define ROCSHMEM_BY_WAVE rocshmem_compat::device_barrier<rocshmem_compat::Wave>
#define ROCSHMEM_BY_BLOCK rocshmem_compat::device_barrier<rocshmem_compat::Block>
#define ROCSHMEM_AT_ALL_SCOPES(name)                                                     \
  ROCSHMEM_BARRIERS(ROCSHMEM_BOTH, name, , rocshmem_compat::barrier)                     \
  ROCSHMEM_FOR_KERNELS(ROCSHMEM_BARRIERS(ROCSHMEM_INLINE, name, _wave, ROCSHMEM_BY_WAVE) \
                           ROCSHMEM_BARRIERS(ROCSHMEM_INLINE, name, _wg, ROCSHMEM_BY_BLOCK))

ROCSHMEM_AT_ALL_SCOPES(barrier)
ROCSHMEM_AT_ALL_SCOPES(sync)

ROCSHMEM_BOTH void rocshmem_barrier(rocshmem_team_t team) {
  rocshmem_compat::barrier(rocshmem_compat::handle(team));
}
ROCSHMEM_BOTH void rocshmem_team_sync(rocshmem_team_t team) { rocshmem_barrier(team); }

#define ROCSHMEM_BUFFERS_OF(T) rocshmem_team_t team, T *dest, const T *source, int nelems

// Calls the device library's collective `call` over words, with `nelems` and any more arguments.
#define ROCSHMEM_MOVE(call, operation, root, Group, ...)                             \
  const auto members = rocshmem_compat::context(rocshmem_compat::handle(ctx, team)); \
  rocshmem_compat::fail_if_declined(                                                 \
      members, rocshmem_compat::abi::Operation::operation, root,                     \
      rocshmem_compat::native::call<rocshmem_compat::Group>(                         \
          members, rocshmem_compat::words(dest), rocshmem_compat::words(source), __VA_ARGS__))
#define ROCSHMEM_GROUP_MOVES(prefix, suffix, T, Group)                                         \
  ROCSHMEM_INLINE void rocshmem_ctx_##prefix##broadcast##suffix(                               \
      rocshmem_ctx_t ctx, ROCSHMEM_BUFFERS_OF(T), int pe_root) {                               \
    ROCSHMEM_MOVE(broadcast, Broadcast, pe_root, Group, nelems, pe_root);                      \
  }                                                                                            \
  ROCSHMEM_INLINE void rocshmem_ctx_##prefix##fcollect##suffix(rocshmem_ctx_t ctx,             \
                                                               ROCSHMEM_BUFFERS_OF(T)) {       \
    ROCSHMEM_MOVE(fcollect, Collect, 0, Group, nelems);                                        \
  }                                                                                            \
  ROCSHMEM_INLINE void rocshmem_ctx_##prefix##alltoall##suffix(rocshmem_ctx_t ctx,             \
                                                               ROCSHMEM_BUFFERS_OF(T)) {       \
    ROCSHMEM_MOVE(alltoall, Alltoall, 0, Group, nelems);                                       \
  }                                                                                            \
  ROCSHMEM_INLINE void rocshmem_##prefix##alltoall##suffix(ROCSHMEM_BUFFERS_OF(T)) {           \
    rocshmem_ctx_##prefix##alltoall##suffix(ROCSHMEM_CTX_DEFAULT, team, dest, source, nelems); \
  }
#define ROCSHMEM_ALLTOALLV(name, T)                                                          \
  ROCSHMEM_INLINE void rocshmem_##name##_alltoallv_wg(                                       \
      rocshmem_team_t team, T* dest, const size_t dest_nelems[], const size_t dest_displs[], \
      T* source, const size_t source_nelems[], const size_t source_displs[]) {               \
    rocshmem_compat::device_alltoallv(rocshmem_compat::handle(team), dest, dest_nelems,      \
                                      dest_displs, source, source_nelems, source_displs);    \
  }
#define ROCSHMEM_MOVES(name, T)                                                               \
  inline void rocshmem_ctx_##name##_broadcast(rocshmem_ctx_t /*ctx*/, ROCSHMEM_BUFFERS_OF(T), \
                                              int pe_root) {                                  \
    rocshmem_compat::rocshmem_rs_broadcast(rocshmem_compat::handle(team), dest, source,       \
                                           nelems * sizeof(T), pe_root, nullptr);             \
  }                                                                                           \
  ROCSHMEM_FOR_KERNELS(ROCSHMEM_GROUP_MOVES(name##_, _wg, T, Block) ROCSHMEM_GROUP_MOVES(     \
      name##_, _wave, T, Wave) ROCSHMEM_ALLTOALLV(name, T))

ROCSHMEM_RMA_TYPES(ROCSHMEM_MOVES)
ROCSHMEM_NARROW_TYPES(ROCSHMEM_MOVES)
ROCSHMEM_FOR_KERNELS(ROCSHMEM_GROUP_MOVES(, mem_wg, void, Block))
ROCSHMEM_FOR_KERNELS(ROCSHMEM_GROUP_MOVES(, mem_wave, void, Wave))

#define ROCSHMEM_GROUP_REDUCTION(name, T, op, kind, Group)                          \
  ROCSHMEM_INLINE int name(rocshmem_ctx_t ctx, ROCSHMEM_BUFFERS_OF(T)) {            \
    return rocshmem_compat::device_reduce<rocshmem_compat::Group>(                  \
        rocshmem_compat::handle(ctx, team), dest, source, nelems,                   \
        rocshmem_compat::abi::ReduceOp::op, rocshmem_compat::abi::Reduction::kind); \
  }
#define ROCSHMEM_HOST_REDUCTION(T, op, stream)                           \
  rocshmem_compat::rocshmem_rs_reduce(                                   \
      rocshmem_compat::handle(team), rocshmem_compat::element_type<T>(), \
      rocshmem_compat::abi::ReduceOp::op, dest, source, nelems, stream)
#define ROCSHMEM_REDUCTIONS(name, T, op)                                                   \
  inline int name(rocshmem_ctx_t /*ctx*/, ROCSHMEM_BUFFERS_OF(T)) {                        \
    ROCSHMEM_HOST_REDUCTION(T, op, nullptr);                                               \
    return ROCSHMEM_SUCCESS;                                                               \
  }                                                                                        \
  inline int name##_on_stream(rocshmem_ctx_t /*ctx*/, ROCSHMEM_BUFFERS_OF(T),              \
                              rocshmem_compat::Stream stream) {                            \
    ROCSHMEM_HOST_REDUCTION(T, op, &stream);                                               \
    return ROCSHMEM_SUCCESS;                                                               \
  }                                                                                        \
  ROCSHMEM_FOR_KERNELS(ROCSHMEM_GROUP_REDUCTION(name##_wg, T, op, All, Block))             \
  ROCSHMEM_FOR_KERNELS(ROCSHMEM_GROUP_REDUCTION(name##_wave, T, op, All, Wave))            \
  ROCSHMEM_FOR_KERNELS(ROCSHMEM_GROUP_REDUCTION(name##_scatter_wg, T, op, Scatter, Block)) \
  ROCSHMEM_FOR_KERNELS(ROCSHMEM_GROUP_REDUCTION(name##_scatter_wave, T, op, Scatter, Wave))
#define ROCSHMEM_ARITHMETIC_REDUCTIONS(name, T)                      \
  ROCSHMEM_REDUCTIONS(rocshmem_ctx_##name##_sum_reduce, T, Sum)      \
  ROCSHMEM_REDUCTIONS(rocshmem_ctx_##name##_prod_reduce, T, Product) \
  ROCSHMEM_REDUCTIONS(rocshmem_ctx_##name##_min_reduce, T, Min)      \
  ROCSHMEM_REDUCTIONS(rocshmem_ctx_##name##_max_reduce, T, Max)
#define ROCSHMEM_BITWISE_REDUCTIONS(name, T)                    \
  ROCSHMEM_REDUCTIONS(rocshmem_ctx_##name##_and_reduce, T, And) \
  ROCSHMEM_REDUCTIONS(rocshmem_ctx_##name##_or_reduce, T, Or)   \
  ROCSHMEM_REDUCTIONS(rocshmem_ctx_##name##_xor_reduce, T, Xor)

ROCSHMEM_RMA_TYPES(ROCSHMEM_ARITHMETIC_REDUCTIONS)
ROCSHMEM_NARROW_TYPES(ROCSHMEM_ARITHMETIC_REDUCTIONS)
ROCSHMEM_BITWISE_REDUCTION_TYPES(ROCSHMEM_BITWISE_REDUCTIONS)

}  // namespace rocshmem
// NOLINTEND(bugprone-macro-parentheses)
