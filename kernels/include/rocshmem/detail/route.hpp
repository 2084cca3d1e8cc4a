// Checking a call's PE and addresses, and finding the peer's copy of a symmetric address.
#pragma once

#include "health.hpp"

namespace rocshmem::detail {

// Whether `pe` exists and `count` elements at `address` are symmetric and aligned. If not, the
// job fails and the caller must touch nothing. An empty range may be anywhere.
template <class T>
ROCSHMEM_INLINE bool admit(const abi::ContextData& data, Operation operation, const T* address,
                           size_t count, int pe) {
  // No short circuits: they would put branches in front of every access.
  const bool fits = (count <= data.heap_size / sizeof(T)) &
                    (address_of(address) - data.heap <= data.heap_size - count * sizeof(T)) &
                    (address_of(address) % alignof(T) == 0);
  const bool exists = static_cast<unsigned>(pe) < static_cast<unsigned>(data.n_pes);
  if (__builtin_expect(exists & (fits | (count == 0)), 1)) return true;
  report(state_of(data), Problem::Refused, operation, pe, address,
         uint64_t{alignof(T)} << 32 | sizeof(T), count);
  return false;
}

// The one routing point. `pe` must exist; init has made sure that it is reachable.
template <class Ctx, class T>
ROCSHMEM_INLINE T* on_peer(const Ctx& ctx, T* address, int pe) {
  if constexpr (Ctx::has_ipc) {
    const abi::ContextData& data = ctx.data;
    const unsigned slot = pe - data.window_first;
    const uint64_t heap = __builtin_expect(slot < data.window_count, 1)
                              ? data.window + slot * data.window_stride
                              : reinterpret_cast<const uint64_t*>(data.peer_heaps)[pe];
    return reinterpret_cast<T*>(address_of(address) + (heap - data.heap));
  } else {
    return address;
  }
}

// Untyped memory is bytes.
template <class T>
using Element = std::conditional_t<std::is_void_v<T>, unsigned char, T>;

}  // namespace rocshmem::detail
