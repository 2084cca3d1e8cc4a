// NVSHMEM's types and constants.
#pragma once

// NVSHMEM's headers include these, and programs rely on it.
#include <cassert>
#include <climits>
#include <cstdio>
#include <cstdlib>

#include "../collectives.hpp"

// Of the OpenSHMEM specification that NVSHMEM follows.
#define NVSHMEM_MAJOR_VERSION 1
#define NVSHMEM_MINOR_VERSION 3
#define NVSHMEM_MAX_NAME_LEN 256
// The version of NVSHMEM whose interface this follows.
#define NVSHMEM_VENDOR_MAJOR_VERSION 3
#define NVSHMEM_VENDOR_MINOR_VERSION 3
#define NVSHMEM_VENDOR_PATCH_VERSION 0
#define NVSHMEM_VENDOR_VERSION                                                 \
  (NVSHMEM_VENDOR_MAJOR_VERSION * 10000 + NVSHMEM_VENDOR_MINOR_VERSION * 100 + \
   NVSHMEM_VENDOR_PATCH_VERSION)
#define NVSHMEM_VENDOR_STRING "rocshmem-rs"

// NOLINTBEGIN(readability-identifier-naming): the names are NVSHMEM's.
enum { NVSHMEMX_SUCCESS };
enum {
  NVSHMEM_THREAD_SINGLE,
  NVSHMEM_THREAD_FUNNELED,
  NVSHMEM_THREAD_SERIALIZED,
  NVSHMEM_THREAD_MULTIPLE
};
enum {
  NVSHMEM_STATUS_NOT_INITIALIZED,
  NVSHMEM_STATUS_IS_BOOTSTRAPPED,
  NVSHMEM_STATUS_IS_INITIALIZED,
  NVSHMEM_STATUS_LIMITED_MPG,
  NVSHMEM_STATUS_FULL_MPG
};
enum {
  NVSHMEM_CMP_EQ,
  NVSHMEM_CMP_NE,
  NVSHMEM_CMP_GT,
  NVSHMEM_CMP_GE,
  NVSHMEM_CMP_LT,
  NVSHMEM_CMP_LE
};
enum { NVSHMEM_SIGNAL_SET, NVSHMEM_SIGNAL_ADD };
enum { NVSHMEMX_INIT_WITH_MPI_COMM = 1 << 1, NVSHMEMX_INIT_WITH_UNIQUEID = 1 << 3 };

// One less than the team's handle.
using nvshmem_team_t = int32_t;
using nvshmemx_team_t = nvshmem_team_t;
enum : nvshmem_team_t {
  NVSHMEM_TEAM_INVALID = -1,
  NVSHMEM_TEAM_WORLD,
  NVSHMEM_TEAM_SHARED,
  NVSHMEMX_TEAM_NODE,
  NVSHMEMX_TEAM_SAME_MYPE_NODE
};

constexpr long NVSHMEM_TEAM_NUM_CONTEXTS = 1;
struct nvshmem_team_config_t {
  int num_contexts;
};

struct nvshmemx_uniqueid_t {
  char internal[128];
};

// Programs set `mpi_comm` alone, and leave the rest as they find it.
struct nvshmemx_init_attr_t {
  void* mpi_comm;
  nvshmemx_uniqueid_t id;
  int rank;
  int nranks;
};
// NOLINTEND(readability-identifier-naming)

#define NVSHMEM_TEAM_CONFIG_INITIALIZER \
  {                                     \
  }
#define NVSHMEMX_UNIQUEID_INITIALIZER \
  {                                   \
  }
#define NVSHMEMX_INIT_ATTR_INITIALIZER \
  {                                    \
  }

namespace rocshmem_compat {

ROCSHMEM_BOTH Handle handle_of(nvshmem_team_t team) { return static_cast<uint32_t>(team + 1); }
inline nvshmem_team_t team_of(Handle handle) { return static_cast<nvshmem_team_t>(handle) - 1; }

}  // namespace rocshmem_compat

// Defines the four forms of a routine, whose `body` uses `caller`: for a thread of either side, for
// a warp, for a block, and on a stream.
#define ROCSHMEM_NV_FORM(Side, who, Result, name, parameters, body) \
  Side Result name parameters {                                     \
    const auto caller = who;                                        \
    ROCSHMEM_UNPACK body;                                           \
  }
#define ROCSHMEM_NV_GROUP_FORMS(Result, stem, parameters, body)                              \
  ROCSHMEM_NV_FORM(ROCSHMEM_BOTH, ROCSHMEM_CALLER, Result, nvshmem_##stem, parameters, body) \
  ROCSHMEM_FOR_KERNELS(ROCSHMEM_NV_FORM(ROCSHMEM_INLINE, ROCSHMEM_BY(Wave), Result,          \
                                        nvshmemx_##stem##_warp, parameters, body))           \
  ROCSHMEM_FOR_KERNELS(ROCSHMEM_NV_FORM(ROCSHMEM_INLINE, ROCSHMEM_BY(Block), Result,         \
                                        nvshmemx_##stem##_block, parameters, body))
#define ROCSHMEM_NV_STREAM_FORM(Result, stem, parameters, body)                                 \
  ROCSHMEM_NV_FORM(inline, rocshmem_compat::Host{&stream}, Result, nvshmemx_##stem##_on_stream, \
                   (ROCSHMEM_UNPACK parameters, rocshmem_compat::Stream stream), body)
#define ROCSHMEM_NV_FORMS(...) \
  ROCSHMEM_NV_GROUP_FORMS(__VA_ARGS__) ROCSHMEM_NV_STREAM_FORM(__VA_ARGS__)
