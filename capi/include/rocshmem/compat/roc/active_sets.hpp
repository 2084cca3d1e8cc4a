// rocSHMEM's host collectives over active sets. Only the members call them, so they can make no
// team. Each is a barrier on `pSync`, gets, and another barrier.
#pragma once

#include <algorithm>
#include <vector>

#include "operations.hpp"

namespace rocshmem_compat {

class ActiveSet {
 public:
  ActiveSet(int start, int log_stride, int size, long* sync)
      : start_(start), log_stride_(log_stride), size_(size), sync_(sync) {
    constexpr int MOST_LOG_STRIDE = 30;
    const bool is_sound = start >= 0 && size > 0 && log_stride >= 0 &&
                          log_stride <= MOST_LOG_STRIDE &&
                          start + (int64_t{size - 1} << log_stride) < n_pes(WORLD);
    if (!is_sound) rocshmem_rs_fail("an active set has PEs that the job has not");
    const int offset = my_pe(WORLD) - start;
    if (offset < 0 || offset % (1 << log_stride) != 0 || offset >> log_stride >= size)
      rocshmem_rs_fail("the caller is not in the active set");
  }

  template <class T>
  void broadcast(T* dest, const T* source, size_t count, int root) const {
    if (root < 0 || root >= size_) rocshmem_rs_fail("the root is not in the active set");
    meet();
    // OpenSHMEM's form for active sets leaves the root's destination alone.
    if (pe(root) != my_pe(WORLD)) copy(Host(), WORLD, Get(), dest, source, count, pe(root));
    meet();
  }

  template <ReduceOp op, class T>
  void reduce(T* dest, const T* source, int count) const {
    if (count < 0) rocshmem_rs_fail("a reduction has a negative count");
    std::vector<T> result(count);
    std::vector<T> next(count);
    meet();
    copy(Host(), WORLD, Get(), result.data(), source, count, pe(0));
    for (int member = 1; member < size_; ++member) {
      copy(Host(), WORLD, Get(), next.data(), source, count, pe(member));
      std::transform(result.begin(), result.end(), next.begin(), result.begin(), combine<op, T>);
    }
    meet();  // `dest` may be `source`.
    copy(Host(), WORLD, Put(), dest, result.data(), count, my_pe(WORLD));
  }

 private:
  template <ReduceOp op, class T>
  static T combine(T left, T right) {
    if constexpr (op == ReduceOp::Sum) return static_cast<T>(left + right);
    if constexpr (op == ReduceOp::Product) return static_cast<T>(left * right);
    if constexpr (op == ReduceOp::Min) return std::min(left, right);
    if constexpr (op == ReduceOp::Max) return std::max(left, right);
    if constexpr (op == ReduceOp::And) return static_cast<T>(left & right);
    if constexpr (op == ReduceOp::Or) return static_cast<T>(left | right);
    if constexpr (op == ReduceOp::Xor) return static_cast<T>(left ^ right);
  }

  int pe(int member) const { return start_ + (member << log_stride_); }

  // The first member counts arrivals in one word, and releases the others through the next. Each
  // PE subtracts what it has waited for, so `pSync` ends as it began.
  void meet() const {
    using namespace rocshmem;
    const int me = my_pe(WORLD);
    const auto consume = [me](long* word, long count) {
      rocshmem_long_wait_until(word, ROCSHMEM_CMP_GE, count);
      rocshmem_long_atomic_add(word, -count, me);
    };
    rocshmem_quiet();
    if (me != pe(0)) {
      rocshmem_long_atomic_inc(sync_, pe(0));
      return consume(sync_ + 1, 1);
    }
    consume(sync_, size_ - 1);
    for (int member = 1; member < size_; ++member) rocshmem_long_atomic_inc(sync_ + 1, pe(member));
  }

  int start_;
  int log_stride_;
  int size_;
  long* sync_;
};

}  // namespace rocshmem_compat

// NOLINTBEGIN(bugprone-macro-parentheses): T is a type.
namespace rocshmem {

#define ROCSHMEM_ACTIVE_SET int pe_start, int log_pe_stride, int pe_size
#define ROCSHMEM_TO_ALL(stem, T, op)                                                         \
  inline void rocshmem_ctx_##stem##_to_all(rocshmem_ctx_t /*ctx*/, T* dest, const T* source, \
                                           int nreduce, ROCSHMEM_ACTIVE_SET, T* /*p_wrk*/,   \
                                           long* p_sync) {                                   \
    rocshmem_compat::ActiveSet(pe_start, log_pe_stride, pe_size, p_sync)                     \
        .reduce<rocshmem_compat::ReduceOp::op>(dest, source, nreduce);                       \
  }
#define ROCSHMEM_OVER_ACTIVE_SETS(name, T)                                                      \
  ROCSHMEM_ARITHMETIC_OPERATORS(ROCSHMEM_TO_ALL, name, T)                                       \
  inline void rocshmem_ctx_##name##_broadcast(rocshmem_ctx_t /*ctx*/, T* dest, const T* source, \
                                              int nelems, int pe_root, ROCSHMEM_ACTIVE_SET,     \
                                              long* p_sync) {                                   \
    rocshmem_compat::ActiveSet(pe_start, log_pe_stride, pe_size, p_sync)                        \
        .broadcast(dest, source, nelems, pe_root);                                              \
  }
#define ROCSHMEM_BITWISE_TO_ALL(name, T) ROCSHMEM_BITWISE_OPERATORS(ROCSHMEM_TO_ALL, name, T)

ROCSHMEM_RMA_TYPES(ROCSHMEM_OVER_ACTIVE_SETS)
ROCSHMEM_OVER_ACTIVE_SETS(longdouble, long double)
ROCSHMEM_BITWISE_REDUCTION_TYPES(ROCSHMEM_BITWISE_TO_ALL)

}  // namespace rocshmem
// NOLINTEND(bugprone-macro-parentheses)
