// Init, allocation, queries, teams and contexts.
#pragma once

#include "handles.hpp"

namespace rocshmem {

inline void rocshmem_init() { rocshmem_compat::rocshmem_rs_init(); }
inline void rocshmem_finalize() { rocshmem_compat::rocshmem_rs_finalize(); }
inline void rocshmem_query_thread(int* provided) { *provided = ROCSHMEM_THREAD_MULTIPLE; }
inline void rocshmem_dump_stats() { rocshmem_compat::rocshmem_rs_dump_stats(); }
inline void rocshmem_reset_stats() { rocshmem_compat::rocshmem_rs_reset_stats(); }

// On the device it returns, and so do all waits from then on.
ROCSHMEM_BOTH void rocshmem_global_exit(int status) {
  using namespace rocshmem_compat;
  ROCSHMEM_BY_SIDE(native::global_exit(context(WORLD), status), rocshmem_rs_global_exit(status));
}

inline int rocshmem_get_uniqueid(rocshmem_uniqueid_t* uid) {
  return rocshmem_compat::rocshmem_rs_unique_id(uid);
}

inline int rocshmem_set_attr_uniqueid_args(int rank, int nranks, rocshmem_uniqueid_t* uid,
                                           rocshmem_init_attr_t* attr) {
  if (uid == nullptr || attr == nullptr) return ROCSHMEM_ERROR;
  *attr = {rank, nranks, *uid, nullptr};
  return ROCSHMEM_SUCCESS;
}

inline int rocshmem_init_attr(unsigned flags, rocshmem_init_attr_t* attr) {
  using namespace rocshmem_compat;
  if (attr == nullptr || flags > ROCSHMEM_INIT_WITH_UNIQUEID) return ROCSHMEM_ERROR;
  if (flags == ROCSHMEM_INIT_WITH_MPI_COMM) return rocshmem_rs_init_with_mpi(attr->mpi_comm);
  return rocshmem_rs_init_with_id(&attr->uid, attr->rank, attr->nranks);
}

inline void* rocshmem_align(size_t alignment, size_t size) {
  return rocshmem_compat::rocshmem_rs_align(alignment, size);
}
inline void* rocshmem_malloc(size_t size) { return rocshmem_align(1, size); }
inline void* rocshmem_calloc(size_t count, size_t size) {
  return rocshmem_compat::rocshmem_rs_calloc(count, size);
}
inline void rocshmem_free(void* ptr) { rocshmem_compat::rocshmem_rs_free(ptr); }

inline int rocshmem_buffer_register(void* addr, size_t length) {
  return rocshmem_compat::rocshmem_rs_register_buffer(addr, length);
}
inline int rocshmem_buffer_unregister(void* addr) {
  return rocshmem_compat::rocshmem_rs_unregister_buffer(addr);
}
inline void rocshmem_buffer_unregister_all() { rocshmem_compat::rocshmem_rs_unregister_buffers(); }

ROCSHMEM_BOTH void* rocshmem_ptr(const void* dest, int pe) {
  using namespace rocshmem_compat;
  return ROCSHMEM_BY_SIDE(native::ptr(context(WORLD), const_cast<void*>(dest), pe),
                          rocshmem_rs_ptr(dest, pe));
}

ROCSHMEM_BOTH int rocshmem_team_my_pe(rocshmem_team_t team) {
  using namespace rocshmem_compat;
  return ROCSHMEM_BY_SIDE(context(handle(team)).my_pe(), rocshmem_rs_my_pe(handle(team)));
}
ROCSHMEM_BOTH int rocshmem_team_n_pes(rocshmem_team_t team) {
  using namespace rocshmem_compat;
  if (team == nullptr) return -1;
  return ROCSHMEM_BY_SIDE(context(handle(team)).n_pes(), rocshmem_rs_n_pes(handle(team)));
}
ROCSHMEM_BOTH int rocshmem_team_translate_pe(rocshmem_team_t src_team, int src_pe,
                                             rocshmem_team_t dest_team) {
  using namespace rocshmem_compat;
  const Handle from = handle(src_team);
  const Handle to = handle(dest_team);
  return ROCSHMEM_BY_SIDE(native::translate_pe(context(from), src_pe, context(to)),
                          rocshmem_rs_translate_pe(from, src_pe, to));
}

ROCSHMEM_BOTH int rocshmem_my_pe() { return rocshmem_team_my_pe(ROCSHMEM_TEAM_WORLD); }
ROCSHMEM_BOTH int rocshmem_n_pes() { return rocshmem_team_n_pes(ROCSHMEM_TEAM_WORLD); }
ROCSHMEM_BOTH int rocshmem_ctx_my_pe(rocshmem_ctx_t ctx) {
  return rocshmem_team_my_pe(static_cast<rocshmem_team_t>(ctx.team_opaque));
}
ROCSHMEM_BOTH int rocshmem_ctx_n_pes(rocshmem_ctx_t ctx) {
  return rocshmem_team_n_pes(static_cast<rocshmem_team_t>(ctx.team_opaque));
}

// All teams draw their contexts from one pool, so a configuration has nothing to reserve.
inline int rocshmem_team_split_strided(rocshmem_team_t parent_team, int start, int stride, int size,
                                       const rocshmem_team_config_t* /*config*/,
                                       long /*config_mask*/, rocshmem_team_t* new_team) {
  using namespace rocshmem_compat;
  return rocshmem_rs_split_strided(handle(parent_team), start, stride, size, new_team);
}

inline int rocshmem_team_split_2d(rocshmem_team_t parent_team, int xrange,
                                  const rocshmem_team_config_t* /*xaxis_config*/,
                                  long /*xaxis_mask*/, rocshmem_team_t* xaxis_team,
                                  const rocshmem_team_config_t* /*yaxis_config*/,
                                  long /*yaxis_mask*/, rocshmem_team_t* yaxis_team) {
  using namespace rocshmem_compat;
  return rocshmem_rs_split_2d(handle(parent_team), xrange, xaxis_team, yaxis_team);
}

inline void rocshmem_team_destroy(rocshmem_team_t team) {
  rocshmem_compat::rocshmem_rs_destroy_team(rocshmem_compat::handle(team));
}

inline int rocshmem_team_create_ctx(rocshmem_team_t team, long /*options*/, rocshmem_ctx_t* ctx) {
  using namespace rocshmem_compat;
  *ctx = rocshmem_ctx_of_handle(rocshmem_rs_create_context(handle(team)));
  return *ctx == ROCSHMEM_CTX_INVALID ? ROCSHMEM_ERROR : ROCSHMEM_SUCCESS;
}
inline int rocshmem_ctx_create(int64_t options, rocshmem_ctx_t* ctx) {
  return rocshmem_team_create_ctx(ROCSHMEM_TEAM_WORLD, options, ctx);
}
inline void rocshmem_ctx_destroy(rocshmem_ctx_t ctx) {
  rocshmem_compat::rocshmem_rs_quiet(rocshmem_compat::handle(ctx));
}

#if defined(ROCSHMEM_RUNTIME)

// Gives the default context to a module that the program has loaded itself.
inline int rocshmem_hipmodule_init(rocshmem_compat::Module module,
                                   rocshmem_compat::Stream stream = nullptr) {
  using namespace rocshmem_compat;
  const auto data = rocshmem_rs_module_context(rocshmem_compat::abi::HASH, ROCSHMEM_NETWORK != 0);
  return write_variable(module, "rocshmem_module_context", &data, sizeof data, stream)
             ? ROCSHMEM_SUCCESS
             : ROCSHMEM_ERROR;
}

// Deprecated in rocSHMEM, where they only synchronize the work-group.
ROCSHMEM_INLINE void rocshmem_wg_init() { __syncthreads(); }
ROCSHMEM_INLINE void rocshmem_wg_finalize() { __syncthreads(); }

ROCSHMEM_INLINE int rocshmem_wg_team_create_ctx(rocshmem_team_t team, long /*options*/,
                                                rocshmem_ctx_t* ctx) {
  namespace compat = rocshmem_compat;
  compat::Context created;
  const bool ok{compat::native::create_context<compat::Block>(compat::context(compat::handle(team)),
                                                              &created)};
  *ctx = rocshmem_ctx_of_handle(ok ? uintptr_t{created.data.id} << 32 | compat::handle(team) : 0);
  __syncthreads();  // `*ctx` may be shared.
  return ok ? ROCSHMEM_SUCCESS : ROCSHMEM_ERROR;
}
ROCSHMEM_INLINE int rocshmem_wg_ctx_create(int64_t options, rocshmem_ctx_t* ctx) {
  return rocshmem_wg_team_create_ctx(ROCSHMEM_TEAM_WORLD, options, ctx);
}
ROCSHMEM_INLINE int rocshmem_wg_ctx_create(rocshmem_ctx_t* ctx) {
  return rocshmem_wg_ctx_create(0, ctx);
}
ROCSHMEM_INLINE void rocshmem_wg_ctx_destroy(rocshmem_ctx_t* ctx) {
  namespace compat = rocshmem_compat;
  compat::native::destroy_context<compat::Block>(compat::context(compat::handle(*ctx)));
}

#endif

}  // namespace rocshmem
