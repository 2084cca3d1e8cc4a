// Puts, gets, atomics, signals, waits and ordering.
#pragma once

#include "handles.hpp"

namespace rocshmem_compat {

using abi::AtomicOp;

// An untyped call counts bytes.
template <class T>
using Element = std::conditional_t<std::is_void_v<T>, unsigned char, T>;

#if defined(ROCSHMEM_RUNTIME)

template <class T>
ROCSHMEM_INLINE Word<Element<T>>* words(const T* address) {
  return static_cast<Word<Element<T>>*>(const_cast<void*>(static_cast<const void*>(address)));
}

// Defines the device library's call of that name over words.
#define ROCSHMEM_OVER_WORDS(name)                                                          \
  template <class Group, class T, class... Rest>                                           \
  ROCSHMEM_INLINE void device_##name(Handle ctx, T* dest, const T* source, Rest... rest) { \
    native::name<Group>(context(ctx), words(dest), words(source), rest...);                \
  }
ROCSHMEM_OVER_WORDS(put)
ROCSHMEM_OVER_WORDS(put_nbi)
ROCSHMEM_OVER_WORDS(get)
ROCSHMEM_OVER_WORDS(get_nbi)
ROCSHMEM_OVER_WORDS(put_signal)
ROCSHMEM_OVER_WORDS(put_signal_nbi)
#undef ROCSHMEM_OVER_WORDS

ROCSHMEM_INLINE void device_signal(Handle ctx, uint64_t* signal, uint64_t value, abi::SignalOp op,
                                   int pe) {
  native::detail::admit_and_signal(context(ctx), signal, value, op, pe);
}

template <class Group>
ROCSHMEM_INLINE uint64_t device_signal_fetch(const uint64_t* signal) {
  return Group::first(Group::rank() == 0 ? native::signal_fetch(context(WORLD), signal) : 0);
}

#endif

template <class To, class From>
ROCSHMEM_BOTH To bits_of(From value) {
  To bits{};
  memcpy(static_cast<void*>(&bits), &value, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
  return bits;
}

// The host's non-blocking calls block.
#define ROCSHMEM_ON_BOTH_SIDES(name, on_host)                                           \
  template <class T>                                                                    \
  ROCSHMEM_BOTH void name(Handle ctx, T* dest, const T* source, size_t count, int pe) { \
    ROCSHMEM_BY_SIDE(device_##name<Thread>(ctx, dest, source, count, pe),               \
                     on_host(ctx, dest, source, count * sizeof(Element<T>), pe));       \
  }
ROCSHMEM_ON_BOTH_SIDES(put, rocshmem_rs_put)
ROCSHMEM_ON_BOTH_SIDES(put_nbi, rocshmem_rs_put)
ROCSHMEM_ON_BOTH_SIDES(get, rocshmem_rs_get)
ROCSHMEM_ON_BOTH_SIDES(get_nbi, rocshmem_rs_get)
#undef ROCSHMEM_ON_BOTH_SIDES

template <class T>
ROCSHMEM_BOTH void p(Handle ctx, T* dest, T value, int pe) {
  ROCSHMEM_BY_SIDE(native::p(context(ctx), words(dest), bits_of<Word<T>>(value), pe),
                   put(ctx, dest, &value, 1, pe));
}

template <class T>
ROCSHMEM_BOTH T g(Handle ctx, const T* source, int pe) {
  T value{};
  ROCSHMEM_BY_SIDE(value = bits_of<T>(native::g(context(ctx), words(source), pe)),
                   get(ctx, &value, source, 1, pe));
  return value;
}

template <AtomicOp op, bool fetches, class T>
ROCSHMEM_BOTH T atomic(Handle ctx, const T* dest, T operand, T compare, int pe) {
#if ROCSHMEM_DEVICE_PASS
  using native::detail::Purpose;
  constexpr Purpose PURPOSE = fetches ? Purpose::Fetch : Purpose::Update;
  return bits_of<T>(
      native::detail::atomic<op, PURPOSE>(context(ctx), words(dest), bits_of<Word<T>>(operand),
                                          bits_of<Word<T>>(compare), pe, abi::Order::Relaxed));
#else
  return bits_of<T>(rocshmem_rs_atomic(ctx, op, sizeof(T), dest, bits_of<uint64_t>(operand),
                                       bits_of<uint64_t>(compare), pe));
#endif
}

// `values` has one element, or with a `step` of 1, one for each variable.
template <Wanted wanted, bool blocking, class T>
ROCSHMEM_BOTH size_t await(const T* variables, size_t count, size_t* indices, const int* status,
                           int cmp, const T* values, size_t step) {
#if ROCSHMEM_DEVICE_PASS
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
#else
  return rocshmem_rs_wait(wanted, blocking, element_type<T>(), variables, count, indices, status,
                          cmp, values, step);
#endif
}

ROCSHMEM_BOTH void fence(Handle ctx) {
  ROCSHMEM_BY_SIDE(native::fence(context(ctx)), rocshmem_rs_quiet(ctx));
}
ROCSHMEM_BOTH void fence(Handle ctx, [[maybe_unused]] int pe) {
  ROCSHMEM_BY_SIDE(native::fence(context(ctx), pe), rocshmem_rs_quiet(ctx));
}
ROCSHMEM_BOTH void quiet(Handle ctx) {
  ROCSHMEM_BY_SIDE(native::quiet(context(ctx)), rocshmem_rs_quiet(ctx));
}
ROCSHMEM_BOTH void quiet(Handle ctx, [[maybe_unused]] const int* pes, size_t count) {
  for (size_t i = 0; i < count; ++i)
    ROCSHMEM_BY_SIDE(native::quiet(context(ctx), pes[i]), rocshmem_rs_quiet(ctx));
}

}  // namespace rocshmem_compat

// NOLINTBEGIN(bugprone-macro-parentheses): T is a type.
namespace rocshmem {

#define ROCSHMEM_PAIR ROCSHMEM_WITH_AND_WITHOUT_CONTEXT

// `stem` is `int_put` or `putmem`, and `call` one of the functions above.
#define ROCSHMEM_GROUP_COPY(stem, call, T, Group)                                                \
  ROCSHMEM_PAIR(ROCSHMEM_INLINE, void, stem, (T * dest, const T* source, size_t nelems, int pe), \
                (device_##call<rocshmem_compat::Group>), dest, source, nelems, pe)
#define ROCSHMEM_COPY(stem, call, T)                                                           \
  ROCSHMEM_PAIR(ROCSHMEM_BOTH, void, stem, (T * dest, const T* source, size_t nelems, int pe), \
                (call), dest, source, nelems, pe)                                              \
  ROCSHMEM_FOR_KERNELS(ROCSHMEM_GROUP_COPY(stem##_wave, call, T, Wave)                         \
                           ROCSHMEM_GROUP_COPY(stem##_wg, call, T, Block))
#define ROCSHMEM_GROUP_SIGNAL(stem, call, T, Group)                                              \
  ROCSHMEM_PAIR(ROCSHMEM_INLINE, void, stem,                                                     \
                (T * dest, const T* source, size_t nelems, uint64_t* sig_addr, uint64_t signal,  \
                 int sig_op, int pe),                                                            \
                (device_##call<rocshmem_compat::Group>), dest, source, nelems, sig_addr, signal, \
                static_cast<rocshmem_compat::abi::SignalOp>(sig_op), pe)
#define ROCSHMEM_SIGNAL(stem, call, T)                                                     \
  ROCSHMEM_FOR_KERNELS(ROCSHMEM_GROUP_SIGNAL(stem, call, T, Thread) ROCSHMEM_GROUP_SIGNAL( \
      stem##_wave, call, T, Wave) ROCSHMEM_GROUP_SIGNAL(stem##_wg, call, T, Block))
#define ROCSHMEM_TRANSFERS(put_stem, get_stem, T)   \
  ROCSHMEM_COPY(put_stem, put, T)                   \
  ROCSHMEM_COPY(put_stem##_nbi, put_nbi, T)         \
  ROCSHMEM_COPY(get_stem, get, T)                   \
  ROCSHMEM_COPY(get_stem##_nbi, get_nbi, T)         \
  ROCSHMEM_SIGNAL(put_stem##_signal, put_signal, T) \
  ROCSHMEM_SIGNAL(put_stem##_signal_nbi, put_signal_nbi, T)
#define ROCSHMEM_RMA(name, T)                                                                     \
  ROCSHMEM_TRANSFERS(name##_put, name##_get, T)                                                   \
  ROCSHMEM_PAIR(ROCSHMEM_BOTH, void, name##_p, (T * dest, T value, int pe), (p), dest, value, pe) \
  ROCSHMEM_PAIR(ROCSHMEM_BOTH, T, name##_g, (const T* source, int pe), (g), source, pe)

ROCSHMEM_TRANSFERS(putmem, getmem, void)
ROCSHMEM_RMA_TYPES(ROCSHMEM_RMA)
ROCSHMEM_NARROW_TYPES(ROCSHMEM_RMA)

#define ROCSHMEM_ATOMIC(Result, name, parameters, op, T, ...) \
  ROCSHMEM_PAIR(ROCSHMEM_BOTH, Result, name, parameters,      \
                (atomic<rocshmem_compat::AtomicOp::op, !std::is_void_v<Result>, T>), __VA_ARGS__)
#define ROCSHMEM_UPDATE(Result, name, op, T) \
  ROCSHMEM_ATOMIC(Result, name, (T * dest, T value, int pe), op, T, dest, value, 0, pe)
#define ROCSHMEM_EXTENDED(name, T)                                                               \
  ROCSHMEM_ATOMIC(T, name##_atomic_fetch, (const T* source, int pe), Fetch, T, source, 0, 0, pe) \
  ROCSHMEM_UPDATE(void, name##_atomic_set, Set, T)                                               \
  ROCSHMEM_UPDATE(T, name##_atomic_swap, Swap, T)
#define ROCSHMEM_STANDARD(name, T)                                                                 \
  ROCSHMEM_UPDATE(void, name##_atomic_add, Add, T)                                                 \
  ROCSHMEM_UPDATE(T, name##_atomic_fetch_add, Add, T)                                              \
  ROCSHMEM_ATOMIC(void, name##_atomic_inc, (T * dest, int pe), Add, T, dest, 1, 0, pe)             \
  ROCSHMEM_ATOMIC(T, name##_atomic_fetch_inc, (T * dest, int pe), Add, T, dest, 1, 0, pe)          \
  ROCSHMEM_ATOMIC(T, name##_atomic_compare_swap, (T * dest, T cond, T value, int pe), CompareSwap, \
                  T, dest, value, cond, pe)
#define ROCSHMEM_BITWISE(name, T)                     \
  ROCSHMEM_UPDATE(void, name##_atomic_and, And, T)    \
  ROCSHMEM_UPDATE(void, name##_atomic_or, Or, T)      \
  ROCSHMEM_UPDATE(void, name##_atomic_xor, Xor, T)    \
  ROCSHMEM_UPDATE(T, name##_atomic_fetch_and, And, T) \
  ROCSHMEM_UPDATE(T, name##_atomic_fetch_or, Or, T)   \
  ROCSHMEM_UPDATE(T, name##_atomic_fetch_xor, Xor, T)

ROCSHMEM_EXTENDED_TYPES(ROCSHMEM_EXTENDED)
ROCSHMEM_ATOMIC_TYPES(ROCSHMEM_STANDARD)
ROCSHMEM_BITWISE_TYPES(ROCSHMEM_BITWISE)

#define ROCSHMEM_AWAIT(wanted, blocking) \
  rocshmem_compat::await<rocshmem_compat::Wanted::wanted, blocking>
#define ROCSHMEM_WAIT_SETS(name, suffix, T, Value, values, step)                          \
  ROCSHMEM_BOTH void rocshmem_##name##_wait_until_all##suffix(                            \
      T* ivars, size_t nelems, const int* status, int cmp, Value val) {                   \
    ROCSHMEM_AWAIT(All, true)(ivars, nelems, nullptr, status, cmp, values, step);         \
  }                                                                                       \
  ROCSHMEM_BOTH size_t rocshmem_##name##_wait_until_any##suffix(                          \
      T* ivars, size_t nelems, const int* status, int cmp, Value val) {                   \
    return ROCSHMEM_AWAIT(Any, true)(ivars, nelems, nullptr, status, cmp, values, step);  \
  }                                                                                       \
  ROCSHMEM_BOTH size_t rocshmem_##name##_wait_until_some##suffix(                         \
      T* ivars, size_t nelems, size_t* indices, const int* status, int cmp, Value val) {  \
    return ROCSHMEM_AWAIT(Some, true)(ivars, nelems, indices, status, cmp, values, step); \
  }
#define ROCSHMEM_WAITS(name, T)                                                                    \
  ROCSHMEM_WAIT_SETS(name, , T, T, &val, 0)                                                        \
  ROCSHMEM_WAIT_SETS(name, _vector, T, const T*, val, 1)                                           \
  ROCSHMEM_BOTH void rocshmem_##name##_wait_until(T* ivars, int cmp, T val) {                      \
    rocshmem_##name##_wait_until_all(ivars, 1, nullptr, cmp, val);                                 \
  }                                                                                                \
  ROCSHMEM_BOTH int rocshmem_##name##_test(T* ivars, int cmp, T val) {                             \
    return static_cast<int>(ROCSHMEM_AWAIT(All, false)(ivars, 1, nullptr, nullptr, cmp, &val, 0)); \
  }

ROCSHMEM_WAIT_TYPES(ROCSHMEM_WAITS)

ROCSHMEM_BOTH void rocshmem_fence() { rocshmem_compat::fence(rocshmem_compat::WORLD); }
ROCSHMEM_BOTH void rocshmem_quiet() { rocshmem_compat::quiet(rocshmem_compat::WORLD); }
ROCSHMEM_BOTH void rocshmem_ctx_fence(rocshmem_ctx_t ctx) {
  rocshmem_compat::fence(rocshmem_compat::handle(ctx));
}
ROCSHMEM_BOTH void rocshmem_ctx_quiet(rocshmem_ctx_t ctx) {
  rocshmem_compat::quiet(rocshmem_compat::handle(ctx));
}
ROCSHMEM_PAIR(ROCSHMEM_BOTH, void, fence, (int pe), (fence), pe)
ROCSHMEM_PAIR(ROCSHMEM_BOTH, void, pe_quiet, (const int* target_pes, size_t npes), (quiet),
              target_pes, npes)

#if defined(ROCSHMEM_RUNTIME)

ROCSHMEM_PAIR(ROCSHMEM_INLINE, void, signal_set, (uint64_t* sig_addr, uint64_t signal, int pe),
              (device_signal), sig_addr, signal, rocshmem_compat::abi::SignalOp::Set, pe)
ROCSHMEM_PAIR(ROCSHMEM_INLINE, void, signal_add, (uint64_t* sig_addr, uint64_t signal, int pe),
              (device_signal), sig_addr, signal, rocshmem_compat::abi::SignalOp::Add, pe)

ROCSHMEM_INLINE uint64_t rocshmem_signal_fetch(const uint64_t* sig_addr) {
  return rocshmem_compat::device_signal_fetch<rocshmem_compat::Thread>(sig_addr);
}
ROCSHMEM_INLINE uint64_t rocshmem_signal_fetch_wave(const uint64_t* sig_addr) {
  return rocshmem_compat::device_signal_fetch<rocshmem_compat::Wave>(sig_addr);
}
ROCSHMEM_INLINE uint64_t rocshmem_signal_fetch_wg(const uint64_t* sig_addr) {
  return rocshmem_compat::device_signal_fetch<rocshmem_compat::Block>(sig_addr);
}
ROCSHMEM_INLINE uint64_t rocshmem_signal_wait_until(uint64_t* sig_addr, int cmp,
                                                    uint64_t cmp_value) {
  namespace native = rocshmem_compat::native;
  return native::signal_wait_until(native::default_context(), sig_addr,
                                   static_cast<native::Cmp>(cmp), cmp_value)
      .value;
}

#endif

}  // namespace rocshmem
// NOLINTEND(bugprone-macro-parentheses)
