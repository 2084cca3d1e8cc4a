// The operators of reductions, applied to all the elements in 16 bytes at once.
#pragma once

#include "../detail/bits.hpp"

namespace rocshmem {

// The 16-bit floating-point types, with the bits of the vendors' own. Reductions accumulate them in
// float, and round once.
struct Half {
  uint16_t bits;

  static ROCSHMEM_INLINE Half from(float value) { return {vendor::float_to_half(value)}; }
  ROCSHMEM_INLINE explicit operator float() const { return vendor::half_to_float(bits); }
};

struct BFloat16 {
  uint16_t bits;

  static ROCSHMEM_INLINE BFloat16 from(float value) {
    const auto wide = detail::bit_cast<uint32_t>(value);
    // To nearest even. A NaN must not round to infinity.
    const uint32_t rounded = value != value ? wide | 0x400000U : wide + 0x7fffU + (wide >> 16 & 1U);
    return {static_cast<uint16_t>(rounded >> 16)};
  }
  ROCSHMEM_INLINE explicit operator float() const {
    return detail::bit_cast<float>(uint32_t{bits} << 16);
  }
};

template <abi::ReduceOp>
struct Operator {};
using Sum = Operator<abi::ReduceOp::Sum>;
using Product = Operator<abi::ReduceOp::Product>;
using Min = Operator<abi::ReduceOp::Min>;
using Max = Operator<abi::ReduceOp::Max>;
using And = Operator<abi::ReduceOp::And>;
using Or = Operator<abi::ReduceOp::Or>;
using Xor = Operator<abi::ReduceOp::Xor>;
using Average = Operator<abi::ReduceOp::Average>;

namespace detail {

using abi::ReduceOp;
using vendor::Chunk;

ROCSHMEM_INLINE Chunk low_half(uint64_t word) {
  return {{static_cast<uint32_t>(word), static_cast<uint32_t>(word >> 32), 0, 0}};
}
ROCSHMEM_INLINE uint64_t low_word(const Chunk& chunk) {
  return uint64_t{chunk.words[1]} << 32 | chunk.words[0];
}

// It takes one instruction, where a conversion of the upper half takes two.
ROCSHMEM_INLINE float bfloat16_in(const Chunk& chunk, int index) {
  const uint32_t pair = chunk.words[index / 2];
  return bit_cast<float>(index % 2 == 0 ? pair << 16 : pair & 0xffff0000U);
}

// Two of them, as BFloat16::from gives them. A NaN may become another.
ROCSHMEM_INLINE uint32_t to_bfloat16s(float low, float high) {
  uint32_t pair = 0;
  if (vendor::try_to_round_to_bfloat16s(pair, low, high)) return pair;
  return BFloat16::from(low).bits | uint32_t{BFloat16::from(high).bits} << 16;
}

template <class T>
ROCSHMEM_INLINE T combine(ReduceOp op, T left, T right) {
  const bool is_nan = right != right;  // NOLINT(misc-redundant-expression)
  if (op == ReduceOp::Min) return right < left || is_nan ? right : left;
  if (op == ReduceOp::Max) return right > left || is_nan ? right : left;
  if constexpr (std::is_floating_point_v<T>) {
    return op == ReduceOp::Product ? left * right : left + right;
  } else {
    // Unsigned, and too wide to be promoted, so that it wraps.
    using Wrapping = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;
    const auto a = static_cast<Wrapping>(static_cast<Word<T>>(left));
    const auto b = static_cast<Wrapping>(static_cast<Word<T>>(right));
    switch (op) {
      case ReduceOp::Sum: return static_cast<T>(a + b);
      case ReduceOp::Product: return static_cast<T>(a * b);
      case ReduceOp::And: return static_cast<T>(a & b);
      case ReduceOp::Or: return static_cast<T>(a | b);
      default: return static_cast<T>(a ^ b);
    }
  }
}

// The value that changes no other, bit for bit.
template <class T>
ROCSHMEM_INLINE T neutral(ReduceOp op) {
  if (op == ReduceOp::Product) return 1;
  if constexpr (std::is_floating_point_v<T>) {
    const T infinity = bit_cast<float>(0x7f800000U);
    return op == ReduceOp::Min ? infinity : op == ReduceOp::Max ? -infinity : T{-0.0};
  } else {
    const auto ones = static_cast<Word<T>>(~Word<T>{0});
    const auto greatest = static_cast<T>(std::is_signed_v<T> ? ones >> 1 : ones);
    if (op == ReduceOp::Min) return greatest;
    if (op == ReduceOp::Max) return static_cast<T>(~greatest);
    return op == ReduceOp::And ? static_cast<T>(ones) : T{0};
  }
}

// The abi::ElementType with T's size and kind.
template <class T>
__host__ __device__ constexpr abi::ElementType element_type() {
#define ROCSHMEM_INTEGER(name, Type)                        \
  if (std::is_integral_v<T> && sizeof(T) == sizeof(Type) && \
      std::is_signed_v<T> == std::is_signed_v<Type>)        \
    return abi::ElementType::name;
#define ROCSHMEM_FLOAT(name, Type) \
  if (std::is_same_v<T, Type>) return abi::ElementType::name;
  ROCSHMEM_INTEGER_TYPES(ROCSHMEM_INTEGER)
  ROCSHMEM_FLOAT_TYPES(ROCSHMEM_FLOAT)
#undef ROCSHMEM_INTEGER
#undef ROCSHMEM_FLOAT
  return {};
}

// What the algorithms need to know of a type and an operator. They `widen` a chunk of elements into
// Sums, `merge` those, and `narrow` the result into a chunk again.
template <class T>
struct Arithmetic {
  static constexpr bool is_narrow_float = std::is_same_v<T, Half> || std::is_same_v<T, BFloat16>;
  static_assert((std::is_arithmetic_v<T> && !std::is_same_v<T, bool> && sizeof(T) <= 8) ||
                    is_narrow_float,
                "reductions take integers, float, double, Half and BFloat16");
  static constexpr abi::ElementType type = element_type<T>();
  static constexpr int PER_CHUNK = sizeof(Chunk) / sizeof(T);
  using Accumulator = std::conditional_t<is_narrow_float, float, T>;
  struct Elements {
    T values[PER_CHUNK];
  };
  struct Sums {
    Accumulator values[PER_CHUNK];
  };

  ReduceOp op;
  // What an average is divided by.
  int members = 1;

  ROCSHMEM_INLINE unsigned element_size() const { return sizeof(T); }

  ROCSHMEM_INLINE Sums identity() const {
    Sums sums;
    for (Accumulator& value : sums.values) value = neutral<Accumulator>(op);
    return sums;
  }

  ROCSHMEM_INLINE Sums widen(const Chunk& chunk) const {
    const auto elements = bit_cast<Elements>(chunk);
    Sums sums;
    for (int i = 0; i < PER_CHUNK; ++i) {
      if constexpr (std::is_same_v<T, BFloat16>) {
        sums.values[i] = bfloat16_in(chunk, i);
      } else {
        sums.values[i] = static_cast<Accumulator>(elements.values[i]);
      }
    }
    return sums;
  }

  ROCSHMEM_INLINE void merge(Sums& sums, const Sums& more) const {
    for (int i = 0; i < PER_CHUNK; ++i)
      sums.values[i] = combine(op, sums.values[i], more.values[i]);
  }

  // An empty sum is +0, although only -0 is neutral.
  ROCSHMEM_INLINE Chunk narrow(Sums sums, bool is_empty) const {
    if (is_empty && op == ReduceOp::Sum) return {};
    if (std::is_floating_point_v<Accumulator> && op == ReduceOp::Average) {
      for (Accumulator& value : sums.values) value /= static_cast<Accumulator>(members);
    }
    if constexpr (std::is_same_v<T, BFloat16>) {
      Chunk pairs;
      for (size_t i = 0; i < 4; ++i)
        pairs.words[i] = to_bfloat16s(sums.values[2 * i], sums.values[2 * i + 1]);
      return pairs;
    } else if constexpr (is_narrow_float) {
      Elements elements;
      for (int i = 0; i < PER_CHUNK; ++i) elements.values[i] = T::from(sums.values[i]);
      return bit_cast<Chunk>(elements);
    } else {
      return bit_cast<Chunk>(sums);
    }
  }
};

// The registers that a chunk's sums take. One holds no more than one sum.
template <class A>
inline constexpr int SUM_REGISTERS = sizeof(typename A::Sums) / 4;
template <class T>
inline constexpr int SUM_REGISTERS<Arithmetic<T>> = sizeof(T) < 4 ? Arithmetic<T>::PER_CHUNK : 4;

template <class T, abi::Reduction kind, ReduceOp op>
ROCSHMEM_INLINE Arithmetic<T> arithmetic_of(Operator<op> /*tag*/, int members) {
  constexpr bool is_bitwise = op == ReduceOp::And || op == ReduceOp::Or || op == ReduceOp::Xor;
  constexpr bool is_scan = kind != abi::Reduction::All && kind != abi::Reduction::Scatter;
  static_assert(std::is_integral_v<T> || !is_bitwise, "bitwise reductions take integers only");
  static_assert(op != ReduceOp::Average || (!std::is_integral_v<T> && !is_scan),
                "an average takes floating-point types only, and is no scan");
  return {op, op == ReduceOp::Average ? members : 1};
}

}  // namespace detail
}  // namespace rocshmem
