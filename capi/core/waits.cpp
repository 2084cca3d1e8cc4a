// Waits, tests and locks.
#include "core.hpp"

using namespace rocshmem;

namespace {

template <class Visit>
ROCSHMEM_INLINE size_t with_integer(abi::ElementType type, Visit visit) {
  switch (type) {
#define CASE(name, T) \
  case abi::ElementType::name: return visit(static_cast<T>(0));
    ROCSHMEM_INTEGER_TYPES(CASE)
#undef CASE
    default: __builtin_unreachable();
  }
}

}  // namespace

// The members of a detail::WaitSet, as parameters, and as that set for the type of `zero`.
#define SET_PARAMETERS                                                                    \
  abi::ElementType type, const void *variables, size_t count, const int *status, Cmp cmp, \
      const void *values, size_t step
#define SET                                                            \
  detail::WaitSet<decltype(zero)> {                                    \
    static_cast<const decltype(zero)*>(variables), count, status, cmp, \
        static_cast<const decltype(zero)*>(values), step               \
  }

extern "C" {

ROCSHMEM_FLAT size_t rocshmem_core_all(const Context<>& ctx, SET_PARAMETERS, bool blocking) {
  core::enter();
  return with_integer(type, [&](auto zero) {
    return blocking ? detail::all_of<true>(ctx, SET) : detail::all_of<false>(ctx, SET);
  });
}

// Stores up to `most` indices, and gives their number.
size_t rocshmem_core_some(const Context<>& ctx, SET_PARAMETERS, bool blocking, size_t* indices,
                          size_t most) {
  core::enter();
  return with_integer(type, [&](auto zero) {
    const auto set = SET;
    const size_t start = most < count ? set.fair_start() : 0;
    return blocking ? detail::some_of<true>(ctx, set, indices, most, start).value
                    : detail::some_of<false>(ctx, set, indices, most, start).value;
  });
}

uint64_t rocshmem_core_await_signal(const Context<>& ctx, const uint64_t* signal, Cmp cmp,
                                    uint64_t value) {
  core::enter();
  return signal_wait_until(ctx, signal, cmp, value).value;
}

void rocshmem_core_set_lock(const Context<>& ctx, uint64_t* lock) {
  core::enter();
  set_lock(ctx, lock);
}

bool rocshmem_core_try_lock(const Context<>& ctx, uint64_t* lock) {
  core::enter();
  return try_lock(ctx, lock);
}

void rocshmem_core_clear_lock(const Context<>& ctx, uint64_t* lock) {
  core::enter();
  clear_lock(ctx, lock);
}

}  // extern "C"
