// rocSHMEM's types and constants.
#pragma once

#include "../../rocshmem_config.h"
#include "../collectives.hpp"

// Of the OpenSHMEM specification that rocSHMEM follows.
#define ROCSHMEM_MAJOR_VERSION 1
#define ROCSHMEM_MINOR_VERSION 4
#define ROCSHMEM_MAX_NAME_LEN 64

namespace rocshmem {

constexpr char VERSION[] = ROCSHMEM_VERSION;

enum ROCSHMEM_STATUS { ROCSHMEM_SUCCESS, ROCSHMEM_ERROR };
enum ROCSHMEM_OP {
  ROCSHMEM_SUM,
  ROCSHMEM_MAX,
  ROCSHMEM_MIN,
  ROCSHMEM_PROD,
  ROCSHMEM_AND,
  ROCSHMEM_OR,
  ROCSHMEM_XOR,
  ROCSHMEM_REPLACE
};
enum class BackendType { GDA_BACKEND, RO_BACKEND, IPC_BACKEND };
enum ROCSHMEM_SIGNAL_OPS { ROCSHMEM_SIGNAL_SET, ROCSHMEM_SIGNAL_ADD };
enum rocshmem_cmps {
  ROCSHMEM_CMP_EQ,
  ROCSHMEM_CMP_NE,
  ROCSHMEM_CMP_GT,
  ROCSHMEM_CMP_GE,
  ROCSHMEM_CMP_LT,
  ROCSHMEM_CMP_LE,
};
enum rocshmem_thread_ops {
  ROCSHMEM_THREAD_SINGLE,
  ROCSHMEM_THREAD_FUNNELED,
  ROCSHMEM_THREAD_WG_FUNNELED,
  ROCSHMEM_THREAD_SERIALIZED,
  ROCSHMEM_THREAD_MULTIPLE,
};
enum rocshmem_team_configs { ROCSHMEM_TEAM_DEFAULT_CONFIGS, ROCSHMEM_TEAM_NUM_CONTEXTS };

// For the calls over active sets, which use the first two words of a `pSync`, and no `pWrk`.
constexpr size_t ROCSHMEM_SYNC_VALUE = 0;
constexpr size_t ROCSHMEM_BARRIER_SYNC_SIZE = 256;
constexpr size_t ROCSHMEM_REDUCE_SYNC_SIZE = ROCSHMEM_BARRIER_SYNC_SIZE;
constexpr size_t ROCSHMEM_BCAST_SYNC_SIZE = ROCSHMEM_BARRIER_SYNC_SIZE;
constexpr size_t ROCSHMEM_ALLTOALL_SYNC_SIZE = ROCSHMEM_BARRIER_SYNC_SIZE;
constexpr size_t ROCSHMEM_FCOLLECT_SYNC_SIZE = ROCSHMEM_BARRIER_SYNC_SIZE;
constexpr size_t ROCSHMEM_REDUCE_MIN_WRKDATA_SIZE = 1024;

constexpr int ROCSHMEM_CTX_ZERO = 0;
constexpr int ROCSHMEM_CTX_NOSTORE = 1;
constexpr int ROCSHMEM_CTX_SERIALIZED = 2;
constexpr int ROCSHMEM_CTX_WG_PRIVATE = 4;
constexpr int ROCSHMEM_CTX_SHARED = 8;

constexpr unsigned ROCSHMEM_INIT_WITH_MPI_COMM = 0;
constexpr unsigned ROCSHMEM_INIT_WITH_UNIQUEID = 1;

#define ROCSHMEM_UNIQUE_ID_BYTES 128
using rocshmem_uniqueid_t = std::array<uint8_t, ROCSHMEM_UNIQUE_ID_BYTES>;

struct rocshmem_init_attr_t {
  int32_t rank;
  int32_t nranks;
  rocshmem_uniqueid_t uid;
  void* mpi_comm;
};

struct rocshmem_team_config_t {
  int num_contexts;
};

// Handles hold numbers, which mean the same on host and device: the team's in the low 32 bits, and
// the context's id in the high ones.
using rocshmem_team_t = uint64_t*;

// It has no constructor, so it may be __shared__.
struct rocshmem_ctx_t {
  void* ctx_opaque;
  void* team_opaque;

  ROCSHMEM_BOTH bool operator==(const rocshmem_ctx_t& other) const {
    return ctx_opaque == other.ctx_opaque;
  }
  ROCSHMEM_BOTH bool operator!=(const rocshmem_ctx_t& other) const { return !(*this == other); }
};

ROCSHMEM_BOTH rocshmem_team_t rocshmem_team_of_handle(uintptr_t handle) {
  return reinterpret_cast<rocshmem_team_t>(handle & UINT32_MAX);
}
ROCSHMEM_BOTH rocshmem_ctx_t rocshmem_ctx_of_handle(uintptr_t handle) {
  return {reinterpret_cast<void*>(handle), rocshmem_team_of_handle(handle)};
}

// No variable can be read on both sides without relocatable device code. Like variables, these may
// follow `rocshmem::`.
constexpr uint64_t* ROCSHMEM_TEAM_INVALID = nullptr;
#define ROCSHMEM_TEAM_WORLD rocshmem_team_of_handle(1)
#define ROCSHMEM_TEAM_SHARED rocshmem_team_of_handle(2)
#define ROCSHMEM_CTX_INVALID rocshmem_ctx_of_handle(0)
#define ROCSHMEM_CTX_DEFAULT rocshmem_ctx_of_handle(1)

// Contexts of the world that need no creating. They are spread over the queues as the pool's are.
struct rocshmem_ctx_array_t {
  ROCSHMEM_BOTH rocshmem_ctx_t operator[](size_t index) const {
    return rocshmem_ctx_of_handle((index + 1) << 32 | 1);
  }
};
#define rocshmem_ctx_array rocshmem_ctx_array_t()

}  // namespace rocshmem

namespace rocshmem_compat {

using rocshmem::rocshmem_ctx_t;
using rocshmem::rocshmem_team_t;

ROCSHMEM_BOTH Handle handle(rocshmem_team_t team) { return reinterpret_cast<Handle>(team); }
ROCSHMEM_BOTH Handle handle(rocshmem_ctx_t ctx) { return reinterpret_cast<Handle>(ctx.ctx_opaque); }

// A collective runs over `team`, on the queues of `ctx`.
ROCSHMEM_BOTH Handle handle(rocshmem_ctx_t ctx, rocshmem_team_t team) {
  return (handle(ctx) & ~Handle{UINT32_MAX}) | handle(team);
}

}  // namespace rocshmem_compat

// Defines `rocshmem_name(parameters)` and `rocshmem_ctx_name(ctx, parameters)`. Both return
// `call(caller, handle, arguments)`.
#define ROCSHMEM_PAIR(Side, caller, Result, name, parameters, call, ...)                           \
  Side Result rocshmem_##name(ROCSHMEM_UNPACK parameters) {                                        \
    return static_cast<Result>(                                                                    \
        rocshmem_compat::ROCSHMEM_UNPACK call(caller, rocshmem_compat::WORLD, __VA_ARGS__));       \
  }                                                                                                \
  Side Result rocshmem_ctx_##name(rocshmem_ctx_t ctx, ROCSHMEM_UNPACK parameters) {                \
    return static_cast<Result>(                                                                    \
        rocshmem_compat::ROCSHMEM_UNPACK call(caller, rocshmem_compat::handle(ctx), __VA_ARGS__)); \
  }
// The same for a thread of either side, for the host alone, and for a group in a kernel.
#define ROCSHMEM_PAIR_ON_BOTH(...) ROCSHMEM_PAIR(ROCSHMEM_BOTH, ROCSHMEM_CALLER, __VA_ARGS__)
#define ROCSHMEM_PAIR_ON_HOST(...) ROCSHMEM_PAIR(inline, rocshmem_compat::Host(), __VA_ARGS__)
#define ROCSHMEM_PAIR_BY(Group, ...) \
  ROCSHMEM_FOR_KERNELS(ROCSHMEM_PAIR(ROCSHMEM_INLINE, ROCSHMEM_BY(Group), __VA_ARGS__))
