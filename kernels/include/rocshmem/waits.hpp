// Waiting for and testing the caller's own symmetric numbers. Success acquires: what was written
// before the awaited update is visible after it.
//
// Once the job has failed, a wait that would block returns failure, and a test counts every
// condition as met, so that loops around either end.
#pragma once

#include "context.hpp"
#include "detail/network.hpp"
#include "groups.hpp"

namespace rocshmem {

// What the `any` forms return when no entry qualifies.
inline constexpr size_t NO_INDEX = SIZE_MAX;

// Whether a PE has died, made a bad call, timed out or been interrupted.
template <class Ctx>
ROCSHMEM_INLINE bool job_failed(const Ctx& ctx) {
  return detail::has_failed(detail::state_of(ctx.data), detail::beats());
}

namespace detail {

template <class T>
ROCSHMEM_INLINE bool satisfies(T left, Cmp cmp, T right) {
  switch (cmp) {
    case Cmp::Eq: return left == right;
    case Cmp::Ne: return left != right;
    case Cmp::Gt: return left > right;
    case Cmp::Ge: return left >= right;
    case Cmp::Lt: return left < right;
    default: return left <= right;
  }
}

// Acquire on every poll costs less than a fence after the last.
template <class T>
ROCSHMEM_INLINE T observe(const T* variable) {
  static_assert(std::is_arithmetic_v<T>, "waits and tests take integers, floats and doubles");
  return bit_cast<T>(vendor::load_acquire(as_word(variable)));
}

template <class T>
ROCSHMEM_INLINE Awaited awaited_word(uint64_t team, const T* variable, Cmp cmp, T value, T seen) {
  // A report has integers, so it shows the bits of a floating-point number.
  using Shown = std::conditional_t<std::is_floating_point_v<T>, Word<T>, T>;
  const auto shown = [](T number) { return static_cast<uint64_t>(bit_cast<Shown>(number)); };
  return {Operation::Wait, ANY_PE, variable, shown(value), shown(seen), team, cmp};
}

// `team` is the address of its sync words, which a caller may keep in memory.
template <class T, class Address>
ROCSHMEM_INLINE Waited<T> await_watched(abi::State* state, const Address& team, const T* variable,
                                        Cmp cmp, T value) {
  T seen;
  const bool ok = spin_until(
      state, [&] { return satisfies(seen = observe(variable), cmp, value); },
      [&] { return awaited_word(team, variable, cmp, value, seen); });
  return {seen, ok};
}

// In lean code only a wait's first polls are in line, which keeps a kernel's hot code together. A
// traced wait is recorded from its first poll.
inline constexpr bool POLLS_FIRST = IS_LEAN && !CALLS_DIRECTLY && !strict::COMPILED;

// Those polls. In other code it gives false at once.
template <class T>
ROCSHMEM_INLINE bool is_met_soon(const T* variable, Cmp cmp, T value, T& seen) {
  ROCSHMEM_NO_UNROLL
  for (uint32_t poll = 0; POLLS_FIRST && poll < POLLS_PER_CHECK; ++poll) {
    seen = observe(variable);
    if (satisfies(seen, cmp, value)) return true;
    vendor::relax(poll);
  }
  return false;
}

template <class T>
ROCSHMEM_INLINE_ON_AMD Waited<T> await_apart(abi::State* state, uint64_t team, const T* variable,
                                             Cmp cmp, T value) {
  const volatile uint64_t in_memory = team;  // Only a report needs it.
  return await_watched(state, in_memory, variable, cmp, value);
}

// One thread waits for an address that needs no check, once is_met_soon has said no.
template <class T>
ROCSHMEM_INLINE Waited<T> await(const abi::ContextData& data, const T* variable, Cmp cmp, T value) {
  if constexpr (POLLS_FIRST) {
    return vendor::indirect(&await_apart<T>)(state_of(data), data.sync, variable, cmp, value);
  } else {
    return await_watched(state_of(data), data.sync, variable, cmp, value);
  }
}

// The first thread waits; the exit barrier passes its acquire on to the group.
template <class Group, class Ctx, class T>
ROCSHMEM_INLINE Waited<T> await_in_group(const Ctx& ctx, const T* variable, Cmp cmp, T value) {
  Group::sync();
  Waited<T> waited{T{}, true};
  if (Group::rank() == 0) {
    forget(variable);
    // The flush is decided before the first polls, since a branch after them adds to the latency.
    const bool is_plain = each(is_valid(ctx.data, variable, 1, ctx.my_pe()), !needs_flush(ctx));
    if (!is_plain || !is_met_soon(variable, cmp, value, waited.value)) {
      forget(variable);
      waited.ok = admit(ctx.data, Operation::Wait, variable, 1, ctx.my_pe());
      if (waited.ok) waited = await(ctx.data, variable, cmp, value);
      acquire_from_nic(ctx);
    }
  }
  waited.ok = !Group::any(!waited.ok);
  return waited;
}

// The conditions of an all, any or some call. `values` steps by 0 or, in a vector form, by 1.
template <class T>
struct WaitSet {
  const T* variables;
  size_t count;
  const int* status;
  Cmp cmp;
  const T* values;
  size_t step;

  ROCSHMEM_INLINE bool includes(size_t i) const { return status == nullptr || status[i] == 0; }
  ROCSHMEM_INLINE bool met(size_t i) const {
    return satisfies(observe(variables + i), cmp, values[i * step]);
  }
  ROCSHMEM_INLINE Awaited awaited(uint64_t team, size_t i) const {
    return awaited_word(team, variables + i, cmp, values[i * step], observe(variables + i));
  }
  ROCSHMEM_INLINE size_t first_included() const {
    for (size_t i = 0; i < count; ++i) {
      if (includes(i)) return i;
    }
    return NO_INDEX;
  }

  // Stores up to `most` indices whose conditions are met, or `assumed` to be, and gives their
  // number. The search begins at `start`, and wraps.
  ROCSHMEM_INLINE size_t collect(size_t* indices, size_t most, size_t start, bool assumed) const {
    size_t found = 0;
    for (size_t i = start, left = count; left > 0 && found < most; --left) {
      if (includes(i) && (assumed || met(i))) indices[found++] = i;
      if (++i == count) i = 0;
    }
    return found;
  }

  // A random start, so that repeated `any` calls starve no entry, however calls interleave.
  ROCSHMEM_INLINE size_t fair_start() const {
    constexpr uint32_t GOLDEN_RATIO = 0x9e3779b9U;
    const uint32_t random = vendor::jitter() * GOLDEN_RATIO;
    // Scales a 32-bit fraction to the count, which spares a division.
    return uint64_t{random} * smaller<uint64_t>(count, UINT32_MAX) >> 32;
  }
};

template <bool blocking, class Ctx, class T>
ROCSHMEM_INLINE bool all_of(const Ctx& ctx, const WaitSet<T>& set) {
  if (!admit(ctx.data, Operation::Wait, set.variables, set.count, ctx.my_pe())) return !blocking;
  for (size_t i = 0; i < set.count; ++i) {
    if (!set.includes(i)) continue;
    if constexpr (blocking) {
      const T value = set.values[i * set.step];
      T seen;
      if (!is_met_soon(set.variables + i, set.cmp, value, seen) &&
          !await(ctx.data, set.variables + i, set.cmp, value))
        return false;
    } else if (!set.met(i)) {
      return yield_and_check_failed(state_of(ctx.data));
    }
  }
  acquire_from_nic(ctx);
  return true;
}

template <bool blocking, class Ctx, class T>
ROCSHMEM_INLINE Waited<size_t> some_of(const Ctx& ctx, const WaitSet<T>& set, size_t* indices,
                                       size_t most, size_t start) {
  if (admit(ctx.data, Operation::Wait, set.variables, set.count, ctx.my_pe())) {
    const size_t first = set.first_included();
    if (first == NO_INDEX) return {0, true};
    abi::State* state = state_of(ctx.data);
    size_t found = 0;
    const auto done = [&] { return (found = set.collect(indices, most, start, false)) > 0; };
    const auto awaited = [&] { return set.awaited(ctx.data.sync, first); };
    if (blocking ? spin_until(state, done, awaited) : done() || !yield_and_check_failed(state)) {
      if (found > 0) acquire_from_nic(ctx);
      return {found, true};
    }
  }
  // The job has failed, so every condition counts as met.
  return {set.collect(indices, most, start, true), false};
}

template <bool blocking, class Ctx, class T>
ROCSHMEM_INLINE Waited<size_t> any_of(const Ctx& ctx, const WaitSet<T>& set) {
  size_t index = NO_INDEX;
  const bool ok = some_of<blocking>(ctx, set, &index, 1, set.fair_start()).ok;
  return {index, ok};
}

}  // namespace detail

// Waits until `*variable cmp value`. False if the job has failed.
template <class Group = Thread, class Ctx, class T>
ROCSHMEM_INLINE bool wait_until(const Ctx& ctx, const T* variable, Cmp cmp, detail::Like<T> value) {
  return detail::await_in_group<Group>(ctx, variable, cmp, value).ok;
}

template <class Ctx, class T>
ROCSHMEM_INLINE bool test(const Ctx& ctx, const T* variable, Cmp cmp, detail::Like<T> value) {
  return detail::all_of<false>(ctx, detail::WaitSet<T>{variable, 1, nullptr, cmp, &value, 0});
}

// The set forms. A non-zero `status[i]` excludes entry i, and `status` may be null. `any` gives an
// index, or NO_INDEX; `some` stores indices and gives their number. An empty set does not block.
// The `_vector` forms take one value for each entry.
#define ROCSHMEM_SET \
  detail::WaitSet<T> { variables, count, status, cmp, ROCSHMEM_VALUES }
#define ROCSHMEM_WAIT_SETS(suffix, Value)                                                          \
  template <class Ctx, class T>                                                                    \
  ROCSHMEM_INLINE bool wait_until_all##suffix(const Ctx& ctx, const T* variables, size_t count,    \
                                              const int* status, Cmp cmp, Value value) {           \
    return detail::all_of<true>(ctx, ROCSHMEM_SET);                                                \
  }                                                                                                \
  template <class Ctx, class T>                                                                    \
  ROCSHMEM_INLINE Waited<size_t> wait_until_any##suffix(                                           \
      const Ctx& ctx, const T* variables, size_t count, const int* status, Cmp cmp, Value value) { \
    return detail::any_of<true>(ctx, ROCSHMEM_SET);                                                \
  }                                                                                                \
  template <class Ctx, class T>                                                                    \
  ROCSHMEM_INLINE Waited<size_t> wait_until_some##suffix(                                          \
      const Ctx& ctx, const T* variables, size_t count, size_t* indices, const int* status,        \
      Cmp cmp, Value value) {                                                                      \
    return detail::some_of<true>(ctx, ROCSHMEM_SET, indices, count, 0);                            \
  }                                                                                                \
  template <class Ctx, class T>                                                                    \
  ROCSHMEM_INLINE bool test_all##suffix(const Ctx& ctx, const T* variables, size_t count,          \
                                        const int* status, Cmp cmp, Value value) {                 \
    return detail::all_of<false>(ctx, ROCSHMEM_SET);                                               \
  }                                                                                                \
  template <class Ctx, class T>                                                                    \
  ROCSHMEM_INLINE size_t test_any##suffix(const Ctx& ctx, const T* variables, size_t count,        \
                                          const int* status, Cmp cmp, Value value) {               \
    return detail::any_of<false>(ctx, ROCSHMEM_SET).value;                                         \
  }                                                                                                \
  template <class Ctx, class T>                                                                    \
  ROCSHMEM_INLINE size_t test_some##suffix(const Ctx& ctx, const T* variables, size_t count,       \
                                           size_t* indices, const int* status, Cmp cmp,            \
                                           Value value) {                                          \
    return detail::some_of<false>(ctx, ROCSHMEM_SET, indices, count, 0).value;                     \
  }

#define ROCSHMEM_VALUES &value, 0
ROCSHMEM_WAIT_SETS(, detail::Like<T>)
#undef ROCSHMEM_VALUES
#define ROCSHMEM_VALUES value, 1
ROCSHMEM_WAIT_SETS(_vector, const detail::Like<T>*)
#undef ROCSHMEM_VALUES
#undef ROCSHMEM_WAIT_SETS
#undef ROCSHMEM_SET

}  // namespace rocshmem
