// Checking a call's PE and addresses, and finding the peer's copy of a symmetric address.
//
// is_symmetric, is_valid and is_direct go by the context's snapshot of the heap's size, and report
// nothing. `admit` then tries the live size (see heap.hpp), and fails the job for a wrong call.
#pragma once

#include "../strict/bounds.hpp"
#include "heap.hpp"
#include "lean.hpp"

namespace rocshmem::detail {

// `&&` and `||` without the branches that they would put in front of every access.
template <class... Conditions>
ROCSHMEM_INLINE bool each(Conditions... conditions) {
  return (static_cast<unsigned>(conditions) & ...) != 0;
}
ROCSHMEM_INLINE bool either(bool first, bool second) { return !each(!first, !second); }

ROCSHMEM_INLINE bool exists(const abi::ContextData& data, int pe) {
  return static_cast<unsigned>(pe) < static_cast<unsigned>(data.n_pes);
}

// A member's number in the world.
ROCSHMEM_INLINE int world_pe(const abi::ContextData& data, int pe) {
  if (data.members == 0) return pe;
  return static_cast<int>(vendor::load(reinterpret_cast<const uint32_t*>(data.members) + pe));
}

// Whether `pe` exists, and `count` elements at `address` are aligned and within the context's
// snapshot of the heap. An empty range may be anywhere.
template <class T>
ROCSHMEM_INLINE bool is_symmetric(const abi::ContextData& data, const T* address, size_t count,
                                  int pe) {
  // `has_room` keeps the bound below from wrapping. Every heap holds a granule, so for a constant
  // count of 1 the test folds away.
  const bool has_room =
      either(count <= abi::HEAP_GRANULE / sizeof(T), count <= data.heap_size / sizeof(T));
  // The offsets below `bound` are valid, so 0 refuses all. Whatever does not depend on the address
  // goes into the bound, which a loop can then compute once. Lean code's calls share no bound.
  const uint64_t bound =
      each(exists(data, pe), has_room) ? forgotten(data.heap_size) - count * sizeof(T) + 1 : 0;
  const bool fits =
      each(address_of(address) % alignof(T) == 0, address_of(address) - data.heap < bound);
  return either(fits, each(exists(data, pe), count == 0));
}

// As is_symmetric, and in strict mode also within one allocation, on a context that is alive.
template <class T>
ROCSHMEM_INLINE bool is_valid(const abi::ContextData& data, const T* address, size_t count,
                              int pe) {
  if constexpr (strict::COMPILED) {
    return is_symmetric(data, address, count, pe) &&
           strict::allows(data, address, count * sizeof(T));
  }
  return is_symmetric(data, address, count, pe);
}

// Whether `count` elements at `address` are aligned and start and end within a heap of `size`
// bytes.
template <class T>
ROCSHMEM_INLINE bool is_within(const abi::ContextData& data, uint64_t size, const T* address,
                               size_t count) {
  const uint64_t offset = offset_of(data, address);
  return each(address_of(address) % alignof(T) == 0, offset < size,
              count <= (size - offset) / sizeof(T));
}

// An element's alignment and size, as Problem::Refused reports them.
template <class T>
inline constexpr uint64_t ELEMENT_SHAPE = uint64_t{alignof(T)} << 32 | sizeof(T);

ROCSHMEM_RARE void refuse(abi::State* state, Operation operation, int pe, int n_pes,
                          const void* address, uint64_t shape, size_t count) {
  const bool is_pe = static_cast<unsigned>(pe) < static_cast<unsigned>(n_pes);
  report(state, is_pe ? Problem::Refused : Problem::BadPe, operation, pe, address,
         is_pe ? shape : n_pes, count);
}

// Whether a call may go ahead, however old its context is. If not, the job fails and the caller
// must touch nothing. Whatever is_valid or is_direct has refused must come here.
template <class T>
ROCSHMEM_INLINE bool admit(const abi::ContextData& data, Operation operation, const T* address,
                           size_t count, int pe) {
  if (__builtin_expect(is_valid(data, address, count, pe), 1)) return true;
  const bool fits_now = exists(data, pe) && is_within(data, live_heap_size(data), address, count);
  if constexpr (strict::COMPILED) {
    if (fits_now || is_symmetric(data, address, count, pe)) {
      if (strict::allows(data, address, count * sizeof(T))) return true;
      strict::refuse(data, operation, address, count * sizeof(T), pe);
      return false;
    }
  }
  if (!fits_now) {
    ROCSHMEM_CALL_RARE(refuse)(state_of(data), operation, pe, data.n_pes, address, ELEMENT_SHAPE<T>,
                               count);
  }
  return fits_now;
}

// The one routing point: `pe`'s heap, or 0 if it is not mapped. The result means nothing unless
// `pe` exists. It has no branch and no side effect, so it moves out of loops.
template <class Ctx>
ROCSHMEM_INLINE uint64_t heap_of(const Ctx& ctx, int pe) {
  const abi::ContextData& data = ctx.data;
  if constexpr (Ctx::has_ipc) {
    // Heaps in the window are a stride apart, and the others are in a table. For a PE before the
    // window the unsigned index wraps, so one comparison covers both ends.
    const unsigned index = pe - data.window_first;
    return vendor::load_constant_if(
        each(index >= data.window_count, exists(data, pe)),
        reinterpret_cast<const uint64_t*>(data.peer_heaps +
                                          uint64_t{static_cast<unsigned>(pe)} * sizeof(uint64_t)),
        data.window + index * data.window_stride);
  } else {
    return pe == data.my_pe ? data.heap : 0;
  }
}

// Whether loads and stores reach `pe`'s heap. Without a network, init has made sure that they do.
template <class Ctx>
ROCSHMEM_INLINE bool is_mapped(const Ctx& ctx, int pe) {
  return !Ctx::has_network || heap_of(ctx, pe) != 0;
}

// A mapped peer's copy of a symmetric address.
template <class Ctx, class T>
ROCSHMEM_INLINE T* on_peer(const Ctx& ctx, T* address, int pe) {
  if constexpr (!Ctx::has_ipc) return address;
  return reinterpret_cast<T*>(address_of(address) + (heap_of(ctx, pe) - ctx.data.heap));
}

// Whether one word is valid and within reach of a load or a store, and `also` holds.
template <class Ctx, class T>
ROCSHMEM_INLINE bool is_direct(const Ctx& ctx, const T* address, int pe, bool also = true) {
  const abi::ContextData& data = ctx.data;
  if constexpr (strict::COMPILED) also = also && is_valid(data, address, 1, pe);
  const uint64_t bound =
      each(exists(data, pe), is_mapped(ctx, pe), also) ? data.heap_size - sizeof(T) + 1 : 0;
  return each(address_of(address) % alignof(T) == 0, address_of(address) - data.heap < bound);
}

// The peer's word if `direct`, and otherwise the sink, a word whose value nobody uses. A single
// access goes there first and branches afterwards, so that the branch overlaps its latency.
template <class Ctx, class T>
ROCSHMEM_INLINE T* peer_or_sink(const Ctx& ctx, T* address, int pe, bool direct) {
  T* peer = on_peer(ctx, address, pe);
  return direct ? peer
                : reinterpret_cast<T*>(ctx.data.state + ROCSHMEM_OFFSET_OF(abi::State, sink));
}

// Untyped memory is bytes.
template <class T>
using Element = std::conditional_t<std::is_void_v<T>, unsigned char, T>;

}  // namespace rocshmem::detail
