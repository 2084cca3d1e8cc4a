// The ways to load and store a row's chunks.
#pragma once

#include "shared.hpp"

namespace rocshmem::experts {

// Eight bfloat16s, or sixteen FP8s.
using vendor::Chunk;

struct Cached {
  static ROCSHMEM_INLINE Chunk load(const Chunk* from) { return *from; }
  static ROCSHMEM_INLINE void store(Chunk* to, const Chunk& chunk) { *to = chunk; }
};

// For what a call reads or writes once. Caches evict it first, and so keep what is yet to be read.
#if defined(__CUDACC__) && !defined(__HIP__)
struct Streamed {
  static ROCSHMEM_INLINE Chunk load(const Chunk* from) {
    return __builtin_bit_cast(Chunk, __ldcs(reinterpret_cast<const uint4*>(from)));
  }
  static ROCSHMEM_INLINE void store(Chunk* to, const Chunk& chunk) {
    __stcs(reinterpret_cast<uint4*>(to), __builtin_bit_cast(uint4, chunk));
  }
};
#else
using Streamed = Cached;
#endif

// The stores of a put to a mapped peer. A `fence<Block>` orders them as it does a put.
struct Remote {
  static ROCSHMEM_INLINE void store(Chunk* to, const Chunk& chunk) {
    vendor::store_remote(to, chunk);
  }
};

}  // namespace rocshmem::experts
