// The kernels with which the proxy reaches a device heap sooner than the driver's copies do.
#pragma once

#include <rocshmem/device.hpp>

namespace rocshmem::delivery {

// Calls `use` with the aligned word of `width` bytes at `address`.
template <class Use>
ROCSHMEM_INLINE void with_word(char* address, uint32_t width, Use use) {
  switch (width) {
    case 1: use(reinterpret_cast<uint8_t*>(address)); break;
    case 2: use(reinterpret_cast<uint16_t*>(address)); break;
    case 4: use(reinterpret_cast<uint32_t*>(address)); break;
    default: use(reinterpret_cast<uint64_t*>(address));
  }
}

ROCSHMEM_INLINE void store(char* heap, const abi::SmallWrite& write) {
  with_word(heap + (write.offset_size >> 8), write.offset_size & 0xff, [&](auto* word) {
    vendor::store(word, static_cast<std::remove_pointer_t<decltype(word)>>(write.value));
  });
}

// Does the block's `accesses` in the order of its threads, and gives a thread what it has loaded.
ROCSHMEM_INLINE uint64_t access_in_turn(char* heap, const abi::SmallWrite& access) {
  const bool has_access = access.offset_size != 0;
  uint64_t loaded = 0;
  for (uint32_t turn = 0; Block::any(has_access && Block::rank() >= turn); ++turn) {
    if (Block::rank() != turn) continue;
    // Release: a signal follows its payload. What earlier orders and copies have written was
    // complete before the host gave this order, on which the first access depends.
    if (turn != 0) vendor::fence_acq_rel();
    if ((access.offset_size & abi::PORTER_LOAD) == 0) {
      store(heap, access);
    } else {
      with_word(heap + (access.offset_size >> 8), access.offset_size & (abi::PORTER_LOAD - 1),
                [&](auto* word) { loaded = vendor::load(word); });
    }
  }
  return loaded;
}

}  // namespace rocshmem::delivery

// NOLINTBEGIN(misc-definitions-in-headers): builtin.hip alone includes this.

// Does many writes in any order. One block. The writes follow the offer.
extern "C" __global__ void rocshmem_scatter(char* heap, rocshmem::abi::ScatterOffer* offer,
                                            uint32_t count) {
  using namespace rocshmem;
  bool is_taken = false;
  if (Block::rank() == 0) {
    vendor::store(&offer->started, 1U);
    // Either the host sees that, or this sees that the host has given up.
    vendor::fence_seq_cst();
    is_taken = vendor::load(&offer->withdrawn) == 0;
    vendor::store(&offer->taken, is_taken ? 1U : 0U);
  }
  if (!Block::any(is_taken)) count = 0;

  // The writes are across the bus, so each thread has several loads in flight.
  constexpr uint32_t BATCH = 4;
  const auto* writes = reinterpret_cast<const vendor::Chunk*>(offer + 1);
  for (uint32_t first = Block::rank() * BATCH; first < count; first += Block::size() * BATCH) {
    vendor::Chunk loaded[BATCH];
    vendor::load_remote(loaded, writes + first, 1);
    for (uint32_t i = 0; i < BATCH; ++i) {
      if (first + i < count) delivery::store(heap, detail::bit_cast<abi::SmallWrite>(loaded[i]));
    }
  }
  detail::sync_stores<Block>();
  // Release: a host that sees this may vouch for the writes, and use the offer's memory again.
  if (Block::rank() == 0) vendor::store_release(&offer->started, abi::SCATTER_ENDED);
}

// Carries out the orders on a desk from number `order` on, until they pause or its shift ends. One
// block of PORTER_ACCESSES threads. A poll crosses the bus, and so takes about a microsecond.
extern "C" __global__ void rocshmem_porter(char* heap, rocshmem::abi::PorterDesk* desk,
                                           uint32_t order) {
  using namespace rocshmem;
  constexpr uint32_t POLLS_IN_A_PAUSE = 128;
  constexpr uint32_t POLLS_IN_A_SHIFT = 4096;
  const uint32_t rank = Block::rank();
  if (rank == 0) vendor::store(&desk->presence, abi::PORTER_PRESENT);
  uint32_t idle = 0;
  for (uint32_t polls = 0; polls < POLLS_IN_A_SHIFT && idle < POLLS_IN_A_PAUSE; ++polls, ++idle) {
    vendor::Chunk seen[2];
    vendor::load_remote(seen, reinterpret_cast<const vendor::Chunk*>(desk->places + rank),
                        abi::PORTER_ACCESSES);
    if (Block::any(!detail::is_sealed(seen[0], order) || !detail::is_sealed(seen[1], order))) {
      continue;
    }
    const uint64_t loaded =
        delivery::access_in_turn(heap, {detail::unseal(seen[0]), detail::unseal(seen[1])});
    if (rank == 0) {
      vendor::fence_acq_rel();  // Release: the host takes the receipt for completion.
      vendor::store_remote(reinterpret_cast<vendor::Chunk*>(&desk->receipt),
                           detail::seal(loaded, order));
    }
    ++order;
    idle = 0;
  }
  vendor::finish_remote_stores();
  // Release: a host that sees this sees the last receipt, and may take any later order back.
  if (rank == 0) vendor::store_release(&desk->presence, abi::PORTER_ABSENT);
}

// NOLINTEND(misc-definitions-in-headers)
