// The kernel with which the proxy delivers many small writes from the network at once.
#pragma once

#include <rocshmem/device.hpp>

// One block. The writes follow the offer.
// NOLINTNEXTLINE(misc-definitions-in-headers): builtin.hip alone includes this.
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
  if (!Block::any(is_taken)) return;

  // The writes are across the bus, so each thread has several loads in flight.
  constexpr uint32_t BATCH = 4;
  const auto* writes = reinterpret_cast<const vendor::Chunk*>(offer + 1);
  for (uint32_t first = Block::rank() * BATCH; first < count; first += Block::size() * BATCH) {
    vendor::Chunk loaded[BATCH];
    vendor::load_remote(loaded, writes + first, 1);
    for (uint32_t i = 0; i < BATCH; ++i) {
      if (first + i >= count) continue;
      const auto write = detail::bit_cast<abi::SmallWrite>(loaded[i]);
      const auto store = [&](auto word) {
        vendor::store(reinterpret_cast<decltype(word)*>(heap + (write.offset_size >> 8)), word);
      };
      switch (write.offset_size & 0xff) {
        case 1: store(static_cast<uint8_t>(write.value)); break;
        case 2: store(static_cast<uint16_t>(write.value)); break;
        case 4: store(static_cast<uint32_t>(write.value)); break;
        default: store(write.value);
      }
    }
  }
}
