// What the shared or static library exports for these headers. capi/src/compat defines it.
#pragma once

#include "platform.hpp"

namespace rocshmem_compat {

// A team's number; for a context, with another number in the high half.
using Handle = uintptr_t;
using Setter = void* (*)(const abi::ContextData*);
enum class Wanted : uint32_t { All, Any, Some };

// How the PEs find each other: by `id` if it is not null, or else over MPI, or by the environment.
struct Meeting {
  bool is_over_mpi = false;
  // Points to an MPI_Comm, or is null for the world's.
  const void* communicator = nullptr;
  const void* id = nullptr;
  int pe = 0;
  int n_pes = 0;
};
enum class Dialect : uint32_t { Rocshmem, Nvshmem };
enum class Stage : uint32_t { Outside, Joined, Ready };

extern "C" {

int rocshmem_rs_unique_id(void* id);
int rocshmem_rs_init(Dialect dialect, const Meeting* meeting);
Stage rocshmem_rs_stage();
void rocshmem_rs_finalize();
[[noreturn]] void rocshmem_rs_global_exit(int status);
// Without a cause it only exits, after an error that has been printed.
[[noreturn]] void rocshmem_rs_fail(const char* cause);
void rocshmem_rs_dump_stats();
void rocshmem_rs_reset_stats();
bool rocshmem_rs_uses_transport(const char* name);

void rocshmem_rs_register_unit(Setter setter, uint64_t hash, bool has_network, bool is_checked);
void rocshmem_rs_unregister_unit(Setter setter);
abi::ContextData rocshmem_rs_module_context(uint64_t hash, bool has_network);
// The blocks that are sure to be resident. If `wanted` are more, it says so and gives 0.
uint32_t rocshmem_rs_resident_blocks(uint32_t per_multiprocessor, uint64_t wanted);

void* rocshmem_rs_align(size_t alignment, size_t bytes);
void* rocshmem_rs_calloc(size_t alignment, size_t count, size_t size);
void rocshmem_rs_free(void* address);
void* rocshmem_rs_ptr(const void* address, int pe);
int rocshmem_rs_register_buffer(void* address, size_t bytes);
int rocshmem_rs_unregister_buffer(void* address);
void rocshmem_rs_unregister_buffers();

int rocshmem_rs_my_pe(Handle team);
int rocshmem_rs_n_pes(Handle team);
int rocshmem_rs_translate_pe(Handle from, int pe, Handle to);
int rocshmem_rs_split_strided(Handle parent, int start, int stride, int size, int contexts,
                              Handle* team);
int rocshmem_rs_split_2d(Handle parent, int width, int row_contexts, int column_contexts,
                         Handle* row, Handle* column);
int rocshmem_rs_team_contexts(Handle team);
void rocshmem_rs_destroy_team(Handle team);
Handle rocshmem_rs_create_context(Handle team);

uint64_t rocshmem_rs_atomic(Handle ctx, abi::AtomicOp op, size_t width, const void* dest,
                            uint64_t operand, uint64_t compare, int pe);
size_t rocshmem_rs_wait(Wanted wanted, bool blocking, abi::ElementType type, const void* variables,
                        size_t count, size_t* indices, const int* status, int cmp,
                        const void* values, size_t step);
void rocshmem_rs_wait_on_stream(abi::ElementType type, const void* variable, int cmp, uint64_t bits,
                                void* stream);
void rocshmem_rs_synchronize(void* stream);

// Each blocks if `stream` is null, and otherwise runs on the stream that it points to.
void rocshmem_rs_copy(Handle ctx, bool is_put, void* dest, const void* source, size_t bytes, int pe,
                      const Stream* stream);
void rocshmem_rs_put_value(Handle ctx, void* dest, uint64_t bits, size_t bytes, int pe,
                           const Stream* stream);
// Strides are in elements of `size` bytes.
void rocshmem_rs_strided(Handle ctx, bool is_put, void* dest, const void* source,
                         ptrdiff_t dest_stride, ptrdiff_t source_stride, size_t size, size_t count,
                         int pe, const Stream* stream);
// Without a `dest` it only signals, which then vouches for all the caller's earlier operations.
void rocshmem_rs_put_signal(Handle ctx, void* dest, const void* source, size_t bytes, void* signal,
                            uint64_t value, int op, int pe, const Stream* stream);
void rocshmem_rs_quiet(Handle ctx, const Stream* stream);
void rocshmem_rs_barrier(Handle team, const Stream* stream);
void rocshmem_rs_broadcast(Handle team, void* dest, const void* source, size_t bytes, int root,
                           const Stream* stream);
void rocshmem_rs_fcollect(Handle team, void* dest, const void* source, size_t bytes,
                          const Stream* stream);
void rocshmem_rs_alltoall(Handle team, void* dest, const void* source, size_t bytes,
                          const Stream* stream);
void rocshmem_rs_reduce(Handle team, abi::ElementType type, abi::ReduceOp op, bool scatters,
                        void* dest, const void* source, size_t count, const Stream* stream);

}  // extern "C"

template <class T>
constexpr abi::ElementType element_type() {
  using Type = abi::ElementType;
  if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? Type::F32 : Type::F64;
  if (!std::is_integral_v<T>) return is_half<T> ? Type::F16 : Type::BF16;
  switch (sizeof(T)) {
    case 1: return std::is_signed_v<T> ? Type::I8 : Type::U8;
    case 2: return std::is_signed_v<T> ? Type::I16 : Type::U16;
    case 4: return std::is_signed_v<T> ? Type::I32 : Type::U32;
    default: return std::is_signed_v<T> ? Type::I64 : Type::U64;
  }
}

}  // namespace rocshmem_compat
