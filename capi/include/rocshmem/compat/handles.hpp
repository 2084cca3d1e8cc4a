// rocSHMEM's types and constants, and how a kernel gets from a handle to a Context.
#pragma once

#include "library.hpp"
#include "types.hpp"

namespace rocshmem {

// The version of rocSHMEM whose interface this follows.
constexpr char VERSION[] = "3.2.1";

enum ROCSHMEM_STATUS { ROCSHMEM_SUCCESS, ROCSHMEM_ERROR };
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

constexpr Handle WORLD = 1;

ROCSHMEM_BOTH Handle handle(rocshmem_team_t team) { return reinterpret_cast<Handle>(team); }
ROCSHMEM_BOTH Handle handle(rocshmem_ctx_t ctx) { return reinterpret_cast<Handle>(ctx.ctx_opaque); }

// A collective runs over `team`, on the queues of `ctx`.
ROCSHMEM_BOTH Handle handle(rocshmem_ctx_t ctx, rocshmem_team_t team) {
  return (handle(ctx) & ~Handle{UINT32_MAX}) | handle(team);
}

}  // namespace rocshmem_compat

#if defined(ROCSHMEM_RUNTIME)
#include "unit.hpp"

namespace rocshmem_compat {

using Context = native::Context<>;
using native::Block;
using native::Thread;
using native::Wave;

// The library keeps each team's default context at the start of the heap.
ROCSHMEM_INLINE Context context(Handle handle) {
  Context found = native::default_context();
  const Handle team = handle & UINT32_MAX;
  if (team != WORLD) found = reinterpret_cast<const Context*>(found.data.heap)[team];
  found.data.id = static_cast<uint32_t>(handle >> 32);
  return found;
}

// The type with T's bits that the device library knows, so that it is instantiated once for all.
template <class T>
using Word = native::detail::Word<T>;
template <class T>
using Number = std::conditional_t<
    std::is_floating_point_v<T>, T,
    std::conditional_t<
        std::is_integral_v<T>,
        std::conditional_t<std::is_signed_v<T>, std::make_signed_t<Word<T>>, Word<T>>,
        std::conditional_t<is_half<T>, native::Half, native::BFloat16>>>;

}  // namespace rocshmem_compat

#else

namespace rocshmem_compat {
struct Thread;
}

#endif

// The expression for the side that is being compiled.
#if ROCSHMEM_DEVICE_PASS
#define ROCSHMEM_BY_SIDE(on_device, on_host) (on_device)
#else
#define ROCSHMEM_BY_SIDE(on_device, on_host) (on_host)
#endif

#define ROCSHMEM_UNPACK(...) __VA_ARGS__

// Defines `rocshmem_name(parameters)` and `rocshmem_ctx_name(ctx, parameters)`. Both return
// `call(handle, arguments)`.
#define ROCSHMEM_WITH_AND_WITHOUT_CONTEXT(Side, Result, name, parameters, call, ...)       \
  Side Result rocshmem_##name(ROCSHMEM_UNPACK parameters) {                                \
    return static_cast<Result>(                                                            \
        rocshmem_compat::ROCSHMEM_UNPACK call(rocshmem_compat::WORLD, __VA_ARGS__));       \
  }                                                                                        \
  Side Result rocshmem_ctx_##name(rocshmem_ctx_t ctx, ROCSHMEM_UNPACK parameters) {        \
    return static_cast<Result>(                                                            \
        rocshmem_compat::ROCSHMEM_UNPACK call(rocshmem_compat::handle(ctx), __VA_ARGS__)); \
  }
