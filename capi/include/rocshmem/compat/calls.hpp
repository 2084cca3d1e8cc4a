// Puts, gets, atomics, signals, waits and ordering, for each kind of caller.
#pragma once

#include "callers.hpp"

namespace rocshmem_compat {

using abi::AtomicOp;

// What a call does with its local buffer. The host's non-blocking calls block.
template <bool is_put_, bool blocking_>
struct Mode {};
using Put = Mode<true, true>;
using PutNbi = Mode<true, false>;
using Get = Mode<false, true>;
using GetNbi = Mode<false, false>;

template <bool is_put, bool blocking, class T>
void copy(Host host, Handle ctx, Mode<is_put, blocking> /*mode*/, T* dest, const T* source,
          size_t count, int pe) {
  rocshmem_rs_copy(ctx, is_put, dest, source, bytes_in<T>(count), pe, host.stream);
}

template <class T>
void p(Host host, Handle ctx, T* dest, T value, int pe) {
  rocshmem_rs_put_value(ctx, dest, bits_of<uint64_t>(value), sizeof value, pe, host.stream);
}

// On a stream too it returns the value, and so waits.
template <class T>
T g(Host host, Handle ctx, const T* source, int pe) {
  if (host.stream != nullptr) rocshmem_rs_synchronize(*host.stream);
  T value{};
  copy(Host(), ctx, Get(), &value, source, 1, pe);
  return value;
}

// An element is `scale` of T.
template <bool is_put, class T>
void strided(Host host, Handle ctx, Mode<is_put, true> /*mode*/, T* dest, const T* source,
             ptrdiff_t dest_stride, ptrdiff_t source_stride, size_t scale, size_t count, int pe) {
  rocshmem_rs_strided(ctx, is_put, dest, source, dest_stride, source_stride, bytes_in<T>(scale),
                      count, pe, host.stream);
}

template <bool blocking, class T>
void put_signal(Host host, Handle ctx, Mode<true, blocking> /*mode*/, T* dest, const T* source,
                size_t count, uint64_t* signal, uint64_t value, int op, int pe) {
  rocshmem_rs_put_signal(ctx, dest, source, bytes_in<T>(count), signal, value, op, pe, host.stream);
}

inline void signal(Host host, Handle ctx, uint64_t* word, uint64_t value, int op, int pe) {
  rocshmem_rs_put_signal(ctx, nullptr, nullptr, 0, word, value, op, pe, host.stream);
}

template <AtomicOp op, bool fetches, class T>
T atomic(Host /*host*/, Handle ctx, const T* dest, T operand, T compare, int pe) {
  return bits_of<T>(rocshmem_rs_atomic(ctx, op, sizeof(T), dest, bits_of<uint64_t>(operand),
                                       bits_of<uint64_t>(compare), pe));
}

// `values` has one element, or with a `step` of 1, one for each variable.
template <Wanted wanted, bool blocking, class T>
size_t await(Host /*host*/, const T* variables, size_t count, size_t* indices, const int* status,
             int cmp, const T* values, size_t step) {
  return rocshmem_rs_wait(wanted, blocking, element_type<T>(), variables, count, indices, status,
                          cmp, values, step);
}

inline uint64_t signal_fetch(Host host, const uint64_t* word) {
  return atomic<AtomicOp::Fetch, true, uint64_t>(host, WORLD, word, 0, 0, rocshmem_rs_my_pe(WORLD));
}

inline void quiet(Host host, Handle ctx) { rocshmem_rs_quiet(ctx, host.stream); }
inline void fence(Host host, Handle ctx) { quiet(host, ctx); }

#if defined(ROCSHMEM_RUNTIME)

// Whether a put or get stays within plain device memory of the caller's. The specifications forbid
// that, and programs rely on it: one kernel serves a distributed run and its reference.
ROCSHMEM_INLINE bool is_own_plain_memory(const Context& ctx, const void* remote, int pe) {
  if (__builtin_expect(pe != ctx.my_pe(), 1)) return false;
  const abi::ContextData& world = native::default_context().data;
  // The teams' words, from the world's on, lie just below the heap.
  const bool is_teams = native::detail::address_of(remote) - world.sync < world.heap - world.sync;
  return !native::detail::is_in_heap(world, remote) && !is_teams && remote != nullptr &&
         is_global(remote);
}

template <class Group, bool is_put, bool blocking, class T>
ROCSHMEM_INLINE void copy(By<Group> /*group*/, Handle handle, Mode<is_put, blocking> /*mode*/,
                          T* dest, const T* source, size_t count, int pe) {
  namespace detail = native::detail;
  using Way = std::conditional_t<is_put, detail::Outbound, detail::Inbound>;
  const Context ctx = context(handle);
  if (is_own_plain_memory(ctx, is_put ? dest : source, pe)) {
    Group::sync();
    detail::copy<Group, Way, 1>(words(dest), words(source), count);
    return Group::sync();
  }
  detail::transfer<Group, Way, blocking>(ctx, words(dest), words(source), count, pe);
}

template <class T>
ROCSHMEM_INLINE void p(By<Thread> /*thread*/, Handle handle, T* dest, T value, int pe) {
  const Context ctx = context(handle);
  if (is_own_plain_memory(ctx, dest, pe))
    return native::vendor::store(words(dest), bits_of<Word<T>>(value));
  native::p(ctx, words(dest), bits_of<Word<T>>(value), pe);
}

template <class T>
ROCSHMEM_INLINE T g(By<Thread> /*thread*/, Handle handle, const T* source, int pe) {
  const Context ctx = context(handle);
  return bits_of<T>(is_own_plain_memory(ctx, source, pe) ? native::vendor::load(words(source))
                                                         : native::g(ctx, words(source), pe));
}

template <class Group, bool is_put, class T>
ROCSHMEM_INLINE void strided(By<Group> /*group*/, Handle ctx, Mode<is_put, true> /*mode*/, T* dest,
                             const T* source, ptrdiff_t dest_stride, ptrdiff_t source_stride,
                             size_t scale, size_t count, int pe) {
  using Way = std::conditional_t<is_put, native::detail::Outbound, native::detail::Inbound>;
  const auto factor = static_cast<ptrdiff_t>(scale);
  Group::sync();
  native::detail::copy_strided<Group, Way>(context(ctx), words(dest), words(source),
                                           dest_stride * factor, source_stride * factor, scale,
                                           count, pe);
  Group::sync();
}

template <class Group, bool blocking, class T>
ROCSHMEM_INLINE void put_signal(By<Group> /*group*/, Handle ctx, Mode<true, blocking> /*mode*/,
                                T* dest, const T* source, size_t count, uint64_t* signal,
                                uint64_t value, int op, int pe) {
  native::detail::put_and_signal<Group, blocking>(context(ctx), words(dest), words(source), count,
                                                  signal, value, static_cast<abi::SignalOp>(op),
                                                  pe);
}

ROCSHMEM_INLINE void signal(By<Thread> /*thread*/, Handle ctx, uint64_t* word, uint64_t value,
                            int op, int pe) {
  native::detail::admit_and_signal(context(ctx), word, value, static_cast<abi::SignalOp>(op), pe);
}

template <AtomicOp op, bool fetches, class T>
ROCSHMEM_INLINE T atomic(By<Thread> /*thread*/, Handle ctx, const T* dest, T operand, T compare,
                         int pe) {
  using native::detail::Purpose;
  constexpr Purpose PURPOSE = fetches ? Purpose::Fetch : Purpose::Update;
  return bits_of<T>(
      native::detail::atomic<op, PURPOSE>(context(ctx), words(dest), bits_of<Word<T>>(operand),
                                          bits_of<Word<T>>(compare), pe, abi::Order::Relaxed));
}

template <Wanted wanted, bool blocking, class T>
ROCSHMEM_INLINE size_t await(By<Thread> /*thread*/, const T* variables, size_t count,
                             size_t* indices, const int* status, int cmp, const T* values,
                             size_t step) {
  namespace detail = native::detail;
  const detail::WaitSet<T> set{variables, count, status, static_cast<abi::Cmp>(cmp), values, step};
  const Context& world = native::default_context();
  if constexpr (wanted == Wanted::All) {
    return detail::all_of<blocking>(world, set);
  } else if constexpr (wanted == Wanted::Any) {
    return detail::any_of<blocking>(world, set).value;
  } else {
    return detail::some_of<blocking>(world, set, indices, count, 0).value;
  }
}

template <class Group>
ROCSHMEM_INLINE uint64_t signal_fetch(By<Group> /*group*/, const uint64_t* word) {
  return Group::first(Group::rank() == 0 ? native::signal_fetch(context(WORLD), word) : 0);
}

ROCSHMEM_INLINE uint64_t signal_wait_until(const uint64_t* word, int cmp, uint64_t value) {
  const auto how = static_cast<abi::Cmp>(cmp);
  return native::signal_wait_until(native::default_context(), word, how, value).value;
}

ROCSHMEM_INLINE void quiet(By<Thread> /*thread*/, Handle ctx) { native::quiet(context(ctx)); }
ROCSHMEM_INLINE void fence(By<Thread> /*thread*/, Handle ctx) { native::fence(context(ctx)); }

#endif

}  // namespace rocshmem_compat

// The families that both interfaces spell alike.
// NOLINTBEGIN(bugprone-macro-parentheses): T is a type.

// Each calls `Define(Result, name, (parameters), (function), arguments...)`.
#define ROCSHMEM_ATOMIC(Define, Result, name, parameters, op, T, ...) \
  Define(Result, name, parameters,                                    \
         (atomic<rocshmem_compat::AtomicOp::op, !std::is_void_v<Result>, T>), __VA_ARGS__)
#define ROCSHMEM_UPDATE(Define, Result, name, op, T) \
  ROCSHMEM_ATOMIC(Define, Result, name, (T * dest, T value, int pe), op, T, dest, value, 0, pe)
#define ROCSHMEM_EXTENDED_ATOMICS(Define, name, T)                                                \
  ROCSHMEM_ATOMIC(Define, T, name##_atomic_fetch, (const T* source, int pe), Fetch, T, source, 0, \
                  0, pe)                                                                          \
  ROCSHMEM_UPDATE(Define, void, name##_atomic_set, Set, T)                                        \
  ROCSHMEM_UPDATE(Define, T, name##_atomic_swap, Swap, T)
#define ROCSHMEM_STANDARD_ATOMICS(Define, name, T)                                                \
  ROCSHMEM_UPDATE(Define, void, name##_atomic_add, Add, T)                                        \
  ROCSHMEM_UPDATE(Define, T, name##_atomic_fetch_add, Add, T)                                     \
  ROCSHMEM_ATOMIC(Define, void, name##_atomic_inc, (T * dest, int pe), Add, T, dest, 1, 0, pe)    \
  ROCSHMEM_ATOMIC(Define, T, name##_atomic_fetch_inc, (T * dest, int pe), Add, T, dest, 1, 0, pe) \
  ROCSHMEM_ATOMIC(Define, T, name##_atomic_compare_swap, (T * dest, T cond, T value, int pe),     \
                  CompareSwap, T, dest, value, cond, pe)
#define ROCSHMEM_BITWISE_ATOMICS(Define, name, T)             \
  ROCSHMEM_UPDATE(Define, void, name##_atomic_and, And, T)    \
  ROCSHMEM_UPDATE(Define, void, name##_atomic_or, Or, T)      \
  ROCSHMEM_UPDATE(Define, void, name##_atomic_xor, Xor, T)    \
  ROCSHMEM_UPDATE(Define, T, name##_atomic_fetch_and, And, T) \
  ROCSHMEM_UPDATE(Define, T, name##_atomic_fetch_or, Or, T)   \
  ROCSHMEM_UPDATE(Define, T, name##_atomic_fetch_xor, Xor, T)

// `stem` is `rocshmem_int_wait_until` or `nvshmem_int_test`.
#define ROCSHMEM_AWAIT(wanted, blocking, ...) \
  rocshmem_compat::await<rocshmem_compat::Wanted::wanted, blocking>(ROCSHMEM_CALLER, __VA_ARGS__)
#define ROCSHMEM_SET_FORMS(stem, suffix, Result, blocking, T, Value, values, step)             \
  ROCSHMEM_BOTH Result stem##_all##suffix(T* ivars, size_t nelems, const int* status, int cmp, \
                                          Value val) {                                         \
    return static_cast<Result>(                                                                \
        ROCSHMEM_AWAIT(All, blocking, ivars, nelems, nullptr, status, cmp, values, step));     \
  }                                                                                            \
  ROCSHMEM_BOTH size_t stem##_any##suffix(T* ivars, size_t nelems, const int* status, int cmp, \
                                          Value val) {                                         \
    return ROCSHMEM_AWAIT(Any, blocking, ivars, nelems, nullptr, status, cmp, values, step);   \
  }                                                                                            \
  ROCSHMEM_BOTH size_t stem##_some##suffix(T* ivars, size_t nelems, size_t* indices,           \
                                           const int* status, int cmp, Value val) {            \
    return ROCSHMEM_AWAIT(Some, blocking, ivars, nelems, indices, status, cmp, values, step);  \
  }
#define ROCSHMEM_WAIT_FORMS(stem, Result, blocking, T)                     \
  ROCSHMEM_SET_FORMS(stem, , Result, blocking, T, T, &val, 0)              \
  ROCSHMEM_SET_FORMS(stem, _vector, Result, blocking, T, const T*, val, 1) \
  ROCSHMEM_BOTH Result stem(T* ivar, int cmp, T val) {                     \
    return stem##_all(ivar, 1, nullptr, cmp, val);                         \
  }
#define ROCSHMEM_WAITS_AND_TESTS(prefix, T)               \
  ROCSHMEM_WAIT_FORMS(prefix##_wait_until, void, true, T) \
  ROCSHMEM_WAIT_FORMS(prefix##_test, int, false, T)

// NOLINTEND(bugprone-macro-parentheses)
