// The two steps of a halo exchange, for a plan that `rocshmem::blocks::Halo` has made.
//
// Every thread of a one-dimensional, co-resident grid calls send_halo and receive_halo once a
// round, with a context of the world. Blocks share the work, and neither call synchronizes the
// grid: what is sent must be complete before send_halo, and a block may use only after a grid-wide
// barrier or in a later kernel what another block has received. One kernel at a time may use a
// plan.
//
// A link joins one sender to one receiver, which has two inboxes for it. In round n, from 1:
//
//   the sender    waits until `consumed` is n - 2, fills inbox n % 2, and sets `arrived` to n;
//   the receiver  waits until `arrived` is n, empties that inbox, and sets `consumed` to n.
//
// Both words are signals, so each side's accesses to an inbox precede the other's next.
#pragma once

#include "../detail/hide_macros.hpp"

#include "../device.hpp"

namespace rocshmem::blocks {

// The kernel's side of a `Halo<T>`.
template <class T>
struct Halo {
  abi::HaloPlan plan;
};

namespace internal {

// Elements come in two inboxes by turns, so a sender may be that many rounds ahead.
inline constexpr uint64_t INBOXES = 2;

// Copies a link's elements from their places in `field` to `packed` if it `gathers`, or else back.
template <class Word, bool gathers>
ROCSHMEM_INLINE void move_words(Word* packed, Word* field, const abi::HaloLink& link,
                                uint32_t element_words) {
  // A thread's loads overlap only if no store stands between them.
  constexpr uint32_t BATCH = 4;
  const auto* indices = reinterpret_cast<const uint32_t*>(link.indices);
  const uint32_t words = link.count * element_words;
  const uint32_t step = Block::size();
  ROCSHMEM_NO_UNROLL
  for (uint32_t first = Block::rank(); first < words; first += BATCH * step) {
    Word* places[BATCH];
    Word values[BATCH];
    for (uint32_t i = 0; i < BATCH; ++i) {
      // Past the end it loads the first word again, which spares a branch.
      const uint32_t at = first + i * step < words ? first + i * step : first;
      places[i] = field + size_t{indices[at / element_words]} * element_words + at % element_words;
      values[i] = gathers ? *places[i] : packed[at];
    }
    for (uint32_t i = 0; i < BATCH && first + i * step < words; ++i) {
      if constexpr (gathers) {
        vendor::store(packed + first + i * step, values[i]);
      } else {
        *places[i] = values[i];
      }
    }
  }
}

template <class Word, bool gathers>
ROCSHMEM_INLINE void move_as(void* packed, void* field, const abi::HaloLink& link,
                             const abi::HaloPlan& plan) {
  move_words<Word, gathers>(static_cast<Word*>(packed), static_cast<Word*>(field), link,
                            plan.element_words);
}

template <bool gathers>
ROCSHMEM_INLINE void move_elements(void* packed, void* field, const abi::HaloLink& link,
                                   const abi::HaloPlan& plan) {
  switch (plan.word_bytes) {
    case sizeof(uint64_t): return move_as<uint64_t, gathers>(packed, field, link, plan);
    case sizeof(uint32_t): return move_as<uint32_t, gathers>(packed, field, link, plan);
    default: return move_as<uint8_t, gathers>(packed, field, link, plan);
  }
}

ROCSHMEM_INLINE uint64_t* word_at(uint64_t address) { return reinterpret_cast<uint64_t*>(address); }

ROCSHMEM_INLINE size_t bytes_of(const abi::HaloLink& link, const abi::HaloPlan& plan) {
  return size_t{link.count} * plan.element_words * plan.word_bytes;
}

// A link's signals are atomics on one word. Those stay in order only on one queue, whichever
// contexts the rounds are called with. One PE alone updates each word, so between mapped peers the
// network need have no part in them.
template <class Ctx>
ROCSHMEM_INLINE Ctx for_links(Ctx ctx) {
  ctx.data.id = 0;
  return within_host(ctx);
}

}  // namespace internal

// Gathers the listed elements of `field` into the neighbours' memory, and signals. It waits only
// for a neighbour that is two rounds behind. False if the job has failed.
template <class Ctx, class T>
ROCSHMEM_INLINE bool send_halo(const Ctx& world, const Halo<T>& halo,
                               const detail::Like<T>* field) {
  using internal::INBOXES;
  using internal::word_at;
  const Ctx ctx = internal::for_links(world);
  const abi::HaloPlan& plan = halo.plan;
  ROCSHMEM_NO_UNROLL
  for (uint32_t index = blockIdx.x; index < plan.sends; index += gridDim.x) {
    const abi::HaloLink link = reinterpret_cast<const abi::HaloLink*>(plan.links)[index];
    const uint64_t round = *word_at(link.rounds) + 1;
    // The wait's barriers also keep every thread's load of `rounds` ahead of the store below.
    const uint64_t needed = round < INBOXES ? 0 : round - INBOXES;
    if (!wait_until<Block>(ctx, word_at(link.consumed), Cmp::Ge, needed)) return false;
    if (Block::rank() == 0) *word_at(link.rounds) = round;

    const size_t bytes = internal::bytes_of(link, plan);
    char* inbox = reinterpret_cast<char*>(link.inbox) + round % INBOXES * bytes;
    char* outbox = reinterpret_cast<char*>(link.outbox) + round % INBOXES * bytes;
    char* mapped = nullptr;
    if constexpr (Ctx::has_ipc) mapped = ptr(ctx, inbox, link.pe);
    internal::move_elements<true>(mapped != nullptr ? mapped : outbox, const_cast<T*>(field), link,
                                  plan);
    // Every transport keeps the last round's signal ahead of this one. Strict mode must be told to.
    detail::strict::order_for<Block>(ctx.data, detail::strict::Verb::Fence, link.pe);
    // The signal releases the block's stores. The outbox is free again when the inbox is.
    put_signal_nbi<Block>(ctx, inbox, outbox, mapped != nullptr ? 0 : bytes, word_at(link.arrived),
                          round, SignalOp::Set, link.pe);
  }
  return true;
}

// Waits for the neighbours' elements, and scatters them into `field`. False if the job has failed.
template <class Ctx, class T>
ROCSHMEM_INLINE bool receive_halo(const Ctx& world, const Halo<T>& halo, detail::Like<T>* field) {
  using internal::word_at;
  const Ctx ctx = internal::for_links(world);
  const abi::HaloPlan& plan = halo.plan;
  // The last blocks come first, because they have had the least to send.
  ROCSHMEM_NO_UNROLL
  for (uint32_t index = gridDim.x - 1 - blockIdx.x; index < plan.receives; index += gridDim.x) {
    const abi::HaloLink link =
        reinterpret_cast<const abi::HaloLink*>(plan.links)[plan.sends + index];
    const uint64_t round = *word_at(link.rounds) + 1;
    if (!wait_until<Block>(ctx, word_at(link.arrived), Cmp::Ge, round)) return false;
    char* inbox = reinterpret_cast<char*>(link.inbox) +
                  round % internal::INBOXES * internal::bytes_of(link, plan);
    internal::move_elements<false>(inbox, field, link, plan);
    Block::sync();  // Orders every thread's loads before the release that frees the inbox.
    if (Block::rank() == 0) {
      *word_at(link.rounds) = round;
      signal_set(ctx, word_at(link.consumed), round, link.pe);
    }
  }
  return true;
}

}  // namespace rocshmem::blocks

#include "../detail/restore_macros.hpp"
