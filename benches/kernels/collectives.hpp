// The workloads of the collectives, which one block runs on every PE.
#pragma once

#include <cstring>

#include "workloads.hpp"

// A value passes through the last barrier, to show that it is one.
struct Barrier : Workload {
  template <class Api>
  WORKLOAD_INLINE void run(const Api& api, const Work& work) {
    for (uint32_t left = work.iterations; left > 0; --left) {
      if (left == 1 && threadIdx.x == 0)
        api.p(work.flags, work.source[0], (api.my_pe() + 1) % api.n_pes());
      api.barrier();
    }
    if (threadIdx.x == 0) work.dest[0] = work.flags[0];
  }
  WORKLOAD_INLINE uint64_t expected(const Work&, int pe, int n_pes, uint64_t) {
    return pattern((pe + n_pes - 1) % n_pes, 0);
  }
};

// Each word is two floats, which are small whole numbers so that any order of adding is exact.
template <bool one_float>
struct Sum : Workload {
  WORKLOAD_INLINE uint64_t floats(uint64_t word, int pes, int sum_of_pes) {
    const auto base = static_cast<int>(word % 1021 + 1);
    const float pair[2] = {static_cast<float>(base * pes + sum_of_pes),
                           one_float ? 0.0F : static_cast<float>(base * pes - 3 * sum_of_pes)};
    uint64_t bits;
    __builtin_memcpy(&bits, pair, sizeof bits);
    return bits;
  }
  WORKLOAD_INLINE uint64_t source(const Work&, int pe, uint64_t word) {
    return floats(word, 1, pe);
  }
  template <class Api>
  WORKLOAD_INLINE void run(const Api& api, const Work& work) {
    auto* dest = reinterpret_cast<float*>(work.dest);
    const auto* source = reinterpret_cast<float*>(work.source);
    for (uint32_t i = 0; i < work.iterations; ++i)
      api.sum(dest, source, one_float ? 1 : 2 * work.words);
  }
  WORKLOAD_INLINE uint64_t expected(const Work&, int, int n_pes, uint64_t word) {
    return floats(word, n_pes, n_pes * (n_pes - 1) / 2);
  }
};
using SumOne = Sum<true>;
using SumMany = Sum<false>;

struct Alltoall : Workload {
  template <class Api>
  WORKLOAD_INLINE void run(const Api& api, const Work& work) {
    const size_t piece = work.words / api.n_pes();
    for (uint32_t i = 0; i < work.iterations; ++i) api.alltoall(work.dest, work.source, piece);
  }
  WORKLOAD_INLINE uint64_t expected(const Work& work, int pe, int n_pes, uint64_t word) {
    const uint64_t piece = work.words / n_pes;
    return pattern(static_cast<int>(word / piece), pe * piece + word % piece);
  }
};

struct Broadcast : Workload {
  template <class Api>
  WORKLOAD_INLINE void run(const Api& api, const Work& work) {
    for (uint32_t i = 0; i < work.iterations; ++i)
      api.broadcast(work.dest, work.source, work.words, 0);
  }
  WORKLOAD_INLINE uint64_t expected(const Work&, int, int, uint64_t word) {
    return pattern(0, word);
  }
};

struct Fcollect : Workload {
  template <class Api>
  WORKLOAD_INLINE void run(const Api& api, const Work& work) {
    const size_t piece = work.words / api.n_pes();
    for (uint32_t i = 0; i < work.iterations; ++i) api.fcollect(work.dest, work.source, piece);
  }
  WORKLOAD_INLINE uint64_t expected(const Work& work, int, int n_pes, uint64_t word) {
    const uint64_t piece = work.words / n_pes;
    return pattern(static_cast<int>(word / piece), word % piece);
  }
};

#define COLLECTIVE_WORKLOADS(X) X(Barrier) X(SumOne) X(SumMany) X(Alltoall) X(Broadcast) X(Fcollect)
