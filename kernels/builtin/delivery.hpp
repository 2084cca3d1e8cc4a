// The kernels with which a host thread reaches device memory sooner than the driver's copies do.
// `access/scatter.rs` and `access/poller.rs` of the device crate have their protocols.
#pragma once

#include <rocshmem/device.hpp>

namespace rocshmem::delivery {

// Calls `use` with a pointer to the access's word.
template <class Use>
ROCSHMEM_INLINE void with_word(const abi::WordAccess& access, Use use) {
  const uint64_t address = access.address_width >> 8;
  switch (access.address_width & (abi::POLLED_LOAD - 1)) {
    case 1: use(reinterpret_cast<uint8_t*>(address)); break;
    case 2: use(reinterpret_cast<uint16_t*>(address)); break;
    case 4: use(reinterpret_cast<uint32_t*>(address)); break;
    default: use(reinterpret_cast<uint64_t*>(address));
  }
}

ROCSHMEM_INLINE void store(const abi::WordAccess& write) {
  with_word(write, [&](auto* word) {
    vendor::store(word, static_cast<std::remove_pointer_t<decltype(word)>>(write.value));
  });
}

// Does the block's `accesses` in the order of its threads, and gives a thread what it has loaded.
ROCSHMEM_INLINE uint64_t access_in_turn(const abi::WordAccess& access) {
  const bool has_access = access.address_width != 0;
  uint64_t loaded = 0;
  for (uint32_t turn = 0; Block::any(has_access && Block::rank() >= turn); ++turn) {
    if (Block::rank() != turn) continue;
    // Release: a signal follows its payload. What earlier requests and copies have written was
    // complete before the host made this request, on which the first access depends.
    if (turn != 0) vendor::fence_acq_rel();
    if ((access.address_width & abi::POLLED_LOAD) == 0) {
      store(access);
    } else {
      with_word(access, [&](auto* word) { loaded = vendor::load(word); });
    }
  }
  return loaded;
}

// Whether the block is to do what it has been offered.
ROCSHMEM_INLINE bool take_offer(abi::ScatterOffer* offer) {
  bool is_taken = false;
  if (Block::rank() == 0) {
    vendor::store(&offer->started, 1U);
    // Either the host sees that, or this sees that the host has given up.
    vendor::fence_seq_cst();
    is_taken = vendor::load(&offer->withdrawn) == 0;
    vendor::store(&offer->taken, is_taken ? 1U : 0U);
  }
  return Block::any(is_taken);
}

ROCSHMEM_INLINE void end_offer(abi::ScatterOffer* offer) {
  detail::sync_stores<Block>();
  // Release: a host that sees this may vouch for the work, and use the offer's memory again.
  if (Block::rank() == 0) vendor::store_release(&offer->started, abi::SCATTER_ENDED);
}

template <class W>
ROCSHMEM_INLINE W apply(const abi::WordAtomic& atomic) {
  using abi::AtomicOp;
  auto* word = reinterpret_cast<W*>(atomic.address);
  const auto value = static_cast<W>(atomic.value);
  switch (static_cast<AtomicOp>(atomic.op)) {
    case AtomicOp::Fetch: break;
    case AtomicOp::Set:
    case AtomicOp::Swap: return vendor::update<AtomicOp::Swap>(word, value);
    case AtomicOp::CompareSwap:
      return vendor::compare_swap(word, static_cast<W>(atomic.compare), value);
    case AtomicOp::Add: return vendor::update<AtomicOp::Add>(word, value);
    case AtomicOp::FloatAdd: return vendor::update<AtomicOp::FloatAdd>(word, value);
    case AtomicOp::And: return vendor::update<AtomicOp::And>(word, value);
    case AtomicOp::Or: return vendor::update<AtomicOp::Or>(word, value);
    case AtomicOp::Xor: return vendor::update<AtomicOp::Xor>(word, value);
  }
  return vendor::load(word);
}

}  // namespace rocshmem::delivery

// NOLINTBEGIN(misc-definitions-in-headers): builtin.hip alone includes this.

// Does many writes in any order. One block. The writes follow the offer.
extern "C" __global__ void rocshmem_scatter(rocshmem::abi::ScatterOffer* offer, uint32_t count) {
  using namespace rocshmem;
  if (!delivery::take_offer(offer)) count = 0;

  // The writes are across the bus, so each thread has several loads in flight.
  constexpr uint32_t BATCH = 4;
  const auto* writes = reinterpret_cast<const vendor::Chunk*>(offer + 1);
  for (uint32_t first = Block::rank() * BATCH; first < count; first += Block::size() * BATCH) {
    vendor::Chunk loaded[BATCH];
    vendor::load_remote(loaded, writes + first, 1);
    for (uint32_t i = 0; i < BATCH; ++i) {
      if (first + i < count) delivery::store(detail::bit_cast<abi::WordAccess>(loaded[i]));
    }
  }
  delivery::end_offer(offer);
}

// The same for atomics, with the GPU's own instructions. So it needs no gate.
extern "C" __global__ void rocshmem_apply_atomics(rocshmem::abi::ScatterOffer* offer,
                                                  uint32_t count) {
  using namespace rocshmem;
  if (!delivery::take_offer(offer)) count = 0;
  auto* atomics = reinterpret_cast<abi::WordAtomic*>(offer + 1);
  for (uint32_t i = Block::rank(); i < count; i += Block::size()) {
    // nvcc cannot cast the bits of a bare array.
    struct {
      vendor::Chunk chunks[2];
    } loaded;
    vendor::load_remote(loaded.chunks, reinterpret_cast<const vendor::Chunk*>(atomics + i), 1);
    const auto atomic = detail::bit_cast<abi::WordAtomic>(loaded);
    vendor::store(&atomics[i].value, atomic.width == sizeof(uint32_t)
                                         ? uint64_t{delivery::apply<uint32_t>(atomic)}
                                         : delivery::apply<uint64_t>(atomic));
  }
  delivery::end_offer(offer);
}

// Carries out requests from that number on, until they pause or it has polled long enough. One
// block of POLLED_ACCESSES threads. A poll crosses the bus, and so takes about a microsecond.
extern "C" __global__ void rocshmem_poll(rocshmem::abi::PollArea* area, uint32_t number) {
  using namespace rocshmem;
  constexpr uint32_t MOST_IDLE_POLLS = 128;
  constexpr uint32_t MOST_POLLS = 4096;
  const uint32_t rank = Block::rank();
  if (rank == 0) vendor::store(&area->state, abi::POLLER_RUNNING);
  uint32_t idle = 0;
  for (uint32_t polls = 0; polls < MOST_POLLS && idle < MOST_IDLE_POLLS; ++polls, ++idle) {
    vendor::Chunk seen[2];
    vendor::load_remote(seen, reinterpret_cast<const vendor::Chunk*>(area->words + rank),
                        abi::POLLED_ACCESSES);
    if (Block::any(!detail::is_sealed(seen[0], number) || !detail::is_sealed(seen[1], number))) {
      continue;
    }
    const uint64_t loaded =
        delivery::access_in_turn({detail::unseal(seen[0]), detail::unseal(seen[1])});
    if (rank == 0) {
      vendor::fence_acq_rel();  // Release: the host takes the reply for completion.
      vendor::store_remote(reinterpret_cast<vendor::Chunk*>(&area->reply),
                           detail::seal(loaded, number));
    }
    ++number;
    idle = 0;
  }
  vendor::finish_remote_stores();
  // Release: a host that sees this sees the last reply, and may take any later request back.
  if (rank == 0) vendor::store_release(&area->state, abi::POLLER_STOPPED);
}

// NOLINTEND(misc-definitions-in-headers)
