// What the device library needs of the standard one, which it calls `detail::std`. NVRTC and hipRTC
// have no standard headers, so for them it is written out, in no namespace of the program's.
// NVRTC also takes a lambda with `auto` parameters for a host function, so the library has none.
#pragma once

#if !defined(__CUDACC_RTC__) && !defined(__HIPCC_RTC__)

#include <cstddef>
#include <cstdint>
#include <type_traits>

namespace rocshmem::detail {
namespace std = ::std;  // NOLINT(misc-unused-alias-decls)
}

#else

// These are the types that hipRTC, libcu++ and CuPy choose, so a program may have both.
namespace rocshmem {
using size_t = decltype(sizeof 0);
using ptrdiff_t = decltype("" - "");
using int8_t = signed char;
using int16_t = short;
using int32_t = int;
using int64_t = long long;
using uint8_t = unsigned char;
using uint16_t = unsigned short;
using uint32_t = unsigned;
using uint64_t = unsigned long long;
}  // namespace rocshmem

#ifndef UINT32_MAX
#define UINT32_MAX 0xffffffffU
#endif
#ifndef UINT64_MAX
#define UINT64_MAX 0xffffffffffffffffULL
#endif
#ifndef SIZE_MAX
#define SIZE_MAX 0xffffffffffffffffUL
#endif

// NOLINTBEGIN(readability-identifier-naming): the names are the standard's.
namespace rocshmem::detail::std {

template <class A, class B>
inline constexpr bool is_same_v = false;
template <class A>
inline constexpr bool is_same_v<A, A> = true;

template <bool first, class A, class B>
struct conditional {
  using type = A;
};
template <class A, class B>
struct conditional<false, A, B> {
  using type = B;
};
template <bool first, class A, class B>
using conditional_t = typename conditional<first, A, B>::type;

template <class T>
struct remove_cv {
  using type = T;
};
template <class T>
struct remove_cv<const T> : remove_cv<T> {};
template <class T>
struct remove_cv<volatile T> : remove_cv<T> {};
template <class T>
struct remove_cv<const volatile T> : remove_cv<T> {};
template <class T>
using remove_cv_t = typename remove_cv<T>::type;

// For objects and references to them.
template <class T>
struct decay : remove_cv<T> {};
template <class T>
struct decay<T&> : remove_cv<T> {};
template <class T>
using decay_t = typename decay<T>::type;

template <class T, class... Types>
inline constexpr bool is_among = (is_same_v<remove_cv_t<T>, Types> || ...);

template <class T>
inline constexpr bool is_void_v = is_among<T, void>;
template <class T>
inline constexpr bool is_floating_point_v = is_among<T, float, double>;
template <class T>
inline constexpr bool is_signed_v =
    is_among<T, float, double, signed char, short, int, long, long long> ||
    (is_among<T, char> && static_cast<char>(-1) < 0);
template <class T>
inline constexpr bool is_arithmetic_v =
    is_signed_v<T> || is_among<T, bool, char, unsigned char, unsigned short, unsigned,
                               unsigned long, unsigned long long>;
template <class T>
inline constexpr bool is_integral_v = is_arithmetic_v<T> && !is_floating_point_v<T>;

}  // namespace rocshmem::detail::std
// NOLINTEND(readability-identifier-naming)

#endif

#if defined(__CUDACC_RTC__)
#define ROCSHMEM_OFFSET_OF(Type, field) \
  static_cast<size_t>(__INTADDR__(&static_cast<Type*>(nullptr)->field))
#else
#define ROCSHMEM_OFFSET_OF(Type, field) __builtin_offsetof(Type, field)
#endif
