// The library's headers test for a vendor only here. Each vendor's file supplies the HIP keywords
// and coordinates where its compiler lacks them, and these names in rocshmem::vendor:
//
//   wave_size, sync_wave, wave_any, wave_first, block_any   groups
//   any_in_lockstep     `or` over the threads that cannot run without each other
//   are_alike_among     whether all of a set of lanes have the same value
//   is_lone_lane        whether no other lane of the wave is here together with the caller
//   lanes_sharing       the lanes that are here together with one key, or none if the caller must
//                       ask again; rank_among, count_of, first_among and sync_among work on them
//   lanes_sharing_address   the same, with an address as the key
//   lanes_meeting       the same, but on the CPU, where the caller is alone in lanes_sharing, the
//                       wave's other threads first get a turn in which to come
//   previous_among      the value of the next lower of two or more such lanes; the lowest's own
//   ballot_among        those of them that give true
//   indirect            a function's address, hidden so that a call costs the caller few registers
//   opaque              a pointer or number, of which nothing is computed before this point
//   distinct            an int, whose consequences no other kind of call shares
//   LANES_IN_LOCKSTEP   whether a lane that waits holds up the other lanes of its wave
//   THREADS_TAKE_TURNS  whether a thread that waits is suspended until its block's others have run
//   poll                called by whatever a thread may spin on, so that those others get turns
//   FITS_ANY_BLOCK      whether the compiler sees to it that a kernel launches with 1024 threads
//   HAS_LARGE_L1        whether warm_cache pays, with which a wave reads a range into that cache
//   load, store, update, compare_swap                       relaxed atomics on global memory
//   load_acquire, store_release, fence_acq_rel, fence_seq_cst
//   fence_among_blocks  acquire and release among one device's blocks
//   update_among_blocks   for a word that only they update. It may be in a host heap, where many
//                       GPUs have no atomics of system scope
//   fence_dependent     orders an atomic or a load before an access that overlaps it, or before an
//                       atomic that depends on its value
//   await_earlier_kernels   the first step of a kernel that may start before its stream's last ends
//   store_mmio          8 bytes to a device's register, exactly once
//   load_before_stores  a load that precedes the stores whose execution depends on its value
//   load_constant_if    a word that no kernel changes, or else a given value
//   load_remote, store_remote, finish_remote_stores         16 bytes that no cache keeps
//   can_copy_in_bulk, copy_in_bulk                          a copy unit, where there is one
//   half_to_float, float_to_half                            rounding to nearest even
//   try_to_round_to_bfloat16s   the same for two, where one instruction does it
//   swapped             a word with its bytes reversed
//   leading_zeros, clock_ticks, jitter, relax, nap, dynamic_shared_memory, and the macro
//   ROCSHMEM_NO_UNROLL
//
// Every other atomic and fence is at system scope.
#pragma once

#include "abi.hpp"

// A call costs a GPU registers. It costs a CPU little, and inlining everything takes a host
// compiler several times as long. Without optimization, it would overflow an AMD GPU's stack.
#if defined(__HIP__) && !defined(__OPTIMIZE__)
#define ROCSHMEM_INLINE __device__ inline
#elif defined(__HIP__) || defined(__CUDACC__)
#define ROCSHMEM_INLINE __device__ inline __attribute__((always_inline))
#else
#define ROCSHMEM_INLINE inline
#endif
// A kernel has as many registers as the hungriest function that it calls. Without relocatable
// device code, ptxas gives a function no more than it needs.
#if defined(__CUDACC_RDC__) && defined(__local_maxnreg__)
#define ROCSHMEM_OUT_OF_LINE __device__ inline __attribute__((noinline)) __local_maxnreg__(32)
#define ROCSHMEM_OUT_OF_LINE_64 __device__ inline __attribute__((noinline)) __local_maxnreg__(64)
#else
#define ROCSHMEM_OUT_OF_LINE __device__ inline __attribute__((noinline))
#define ROCSHMEM_OUT_OF_LINE_64 ROCSHMEM_OUT_OF_LINE
#endif
// Clang adds up the registers of callers and callees, so on AMD some calls cost more than they
// save.
#if defined(__HIP__)
#define ROCSHMEM_INLINE_ON_AMD ROCSHMEM_INLINE
#else
#define ROCSHMEM_INLINE_ON_AMD ROCSHMEM_OUT_OF_LINE
#endif

namespace rocshmem::vendor {

#if defined(__CUDACC_RDC__) && defined(__local_maxnreg__)
inline constexpr bool LIMITS_FUNCTIONS = true;
#else
inline constexpr bool LIMITS_FUNCTIONS = false;
#endif

// A set of a wave's lanes.
using Lanes = uint64_t;

// The widest access that every vendor has.
struct __attribute__((aligned(16), may_alias)) Chunk {
  uint32_t words[4];
};

}  // namespace rocshmem::vendor

#if defined(__HIP__)
#include "vendor/amd.hpp"
#elif defined(__CUDACC__)
#include "vendor/nvidia.hpp"
#else
#include "vendor/cpu.hpp"
#endif
// After those, whose names it uses.
#include "vendor/copy_unit.hpp"

namespace rocshmem::vendor {

// Keeps what follows from the value in its loop. Clang for AMD would compute that ahead, and hold
// it in registers across calls.
template <class T>
ROCSHMEM_INLINE T unhoisted(T value) {
#if defined(__AMDGCN__)
  asm volatile("" : "+v"(value));
#endif
  return value;
}

// Gives `value`, and keeps ptxas from moving any use of it to an earlier place. It sees through
// `opaque`, but it leaves `__activemask` in place, and does not know that a mask is never 0.
ROCSHMEM_INLINE uint32_t not_before_here(uint32_t value) {
#if defined(__CUDA_ARCH__)
  return __activemask() != 0 ? value : 0;
#else
  return value;
#endif
}

}  // namespace rocshmem::vendor
