// The device library, compiled for host threads: each is a grid of one thread. src/shmem/core.rs
// declares the functions of this folder. They check their arguments as kernels do, by failing the
// job, and the caller then ends the process.
#pragma once

// Some contexts here cover a range of global variables in place of the heap.
#define ROCSHMEM_FIXED_RANGES
#include <rocshmem/device.hpp>

extern "C" void rocshmem_core_back_off(uint64_t polls);

// For the calls that take nanoseconds, in which the compiler would leave calls of its own.
#define ROCSHMEM_FLAT __attribute__((flatten))

namespace rocshmem::core {

inline uint64_t pause_alone(uint64_t /*scheduler*/, abi::Pause reason, uint64_t value) {
  if (reason == abi::Pause::Spin) rocshmem_core_back_off(value);
  return value;
}

// The linker fills it in, so it is ready before any program's constructors run.
inline const abi::CpuThread LONE_THREAD{
    {}, {}, {1, 1, 1}, {1, 1, 1}, 1, 0, reinterpret_cast<uint64_t>(&pause_alone), 0};

// Gives the calling thread the place in a launch that a spin needs. Whatever may spin calls it
// first.
inline void enter() { vendor::this_thread = &LONE_THREAD; }

// For calls that spin only on a network's queues, since a store to a thread-local variable takes
// time.
ROCSHMEM_INLINE void enter_if_queued(const Context<>& ctx) {
  if (detail::uses_network(ctx)) enter();
}

}  // namespace rocshmem::core
