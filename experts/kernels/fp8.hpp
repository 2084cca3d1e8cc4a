// Rounds bfloat16s to e4m3, with a scale for each SCALE_GROUP of them.
#pragma once

#include "rows.hpp"

namespace rocshmem::experts {

inline constexpr float LARGEST_FP8 = 448;
inline constexpr float LEAST_MAXIMUM = 1e-4F;

// To nearest even. What is too large becomes the largest number, and any NaN 0x7f, since vendors
// differ in the sign of a product that is NaN.
ROCSHMEM_INLINE u32 to_fp8(float value) {
  constexpr u32 LEAST_NORMAL = (127 - 6) << 23;
  // Its last bit is worth as much as a subnormal's.
  constexpr float SHIFTER = 1 << 14;
  const u32 bits = __float_as_uint(value);
  const u32 magnitude = bits & 0x7fffffffU;
  const u32 subnormal =
      __float_as_uint(__uint_as_float(magnitude) + SHIFTER) - __float_as_uint(SHIFTER);
  const u32 normal = (magnitude + 0x7ffffU + (magnitude >> 20 & 1U) - ((127U - 7) << 23)) >> 20;
  const u32 code = magnitude < LEAST_NORMAL ? subnormal : least(normal, 0x7e);
  return magnitude > 0x7f800000U ? 0x7f : code | (bits >> 24 & 0x80U);
}

// Two of them. The instruction rounds, saturates and encodes a NaN as `to_fp8` does.
ROCSHMEM_INLINE u32 to_fp8s(float low, float high) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 890
  uint16_t codes;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(codes) : "f"(high), "f"(low));
  return codes;
#else
  return to_fp8(low) | to_fp8(high) << 8;
#endif
}

// The value of the lane whose number differs in the `bit`. The whole wave makes the call.
ROCSHMEM_INLINE u32 from_partner(u32 value, u32 bit) {
#if defined(__HIP__)
  return __shfl_xor(value, static_cast<int>(bit));
#else
  return __shfl_xor_sync(UINT64_MAX >> (64 - Wave::width()), value, static_cast<int>(bit));
#endif
}

// `quantize`, where LANES neighbours hold a group in their registers, and so read it once.
template <u32 LANES, class Keep>
ROCSHMEM_INLINE void quantize_by(char* dest, const char* source, u32 groups, bool to_power_of_two,
                                 Keep keep) {
  constexpr u32 CHUNKS = SCALE_GROUP / 8;
  constexpr u32 DEPTH = CHUNKS / LANES;
  // Lanes past the end stay for their wave's shuffles, and store nothing.
  ROCSHMEM_NO_UNROLL
  for (u32 at = Block::rank(); at - Wave::rank() < groups * LANES; at += Block::size()) {
    const u32 group = least(at / LANES, groups - 1);
    const size_t first = size_t{group} * CHUNKS + at % LANES;
    Chunk chunks[DEPTH];
    for (size_t i = 0; i < DEPTH; ++i)
      chunks[i] = Cached::load(reinterpret_cast<const Chunk*>(source) + first + i * LANES);
    // The bits of the largest magnitude. A NaN's are the largest.
    u32 bits = __float_as_uint(LEAST_MAXIMUM);
    for (const Chunk& chunk : chunks) {
      for (int j = 0; j < 8; ++j)
        bits = max(bits, __float_as_uint(detail::bfloat16_in(chunk, j)) & 0x7fffffffU);
    }
    for (u32 bit = 1; bit < LANES; bit *= 2) bits = max(bits, from_partner(bits, bit));
    if (at / LANES >= groups) continue;

    // NVIDIA's arithmetic gives only this NaN, and others' passes it on.
    const float largest = __uint_as_float(bits > 0x7f800000U ? 0x7fffffffU : bits);
    float scale = largest / LARGEST_FP8;
    const bool rounds = to_power_of_two && bits < 0x7f800000U;
    if (rounds) scale = __uint_as_float((__float_as_uint(scale) + 0x7fffffU) & 0x7f800000U);
    const float factor = (rounds ? 1 : LARGEST_FP8) / (rounds ? scale : largest);
    if (at % LANES == 0) keep(group, scale);
    for (size_t i = 0; i < DEPTH; ++i) {
      u64 codes = 0;
      for (int j = 0; j < 8; j += 2)
        codes |= u64{to_fp8s(detail::bfloat16_in(chunks[i], j) * factor,
                             detail::bfloat16_in(chunks[i], j + 1) * factor)}
                 << 8 * j;
      reinterpret_cast<u64*>(dest)[first + i * LANES] = codes;
    }
  }
}

// Turns `groups` groups at `source` into FP8s at `dest`, and calls `keep(group, scale)` for each.
template <class Keep>
ROCSHMEM_INLINE void quantize(char* dest, const char* source, u32 groups, bool to_power_of_two,
                              Keep keep) {
  if (is_lone_thread()) return quantize_by<1>(dest, source, groups, to_power_of_two, keep);
  // Four lanes' stores fill a sector of 32 bytes, and more lanes would repeat the divisions.
  quantize_by<4>(dest, source, groups, to_power_of_two, keep);
}

}  // namespace rocshmem::experts
