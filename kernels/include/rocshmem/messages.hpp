// Flag-in-data messages. Every 8-byte word carries four payload bytes and the message's sequence
// number, so it vouches for itself and neither side pays for a fence. It vouches for nothing else.
//
// A mailbox is a zeroed symmetric array of packets_for(bytes) Packets. A sequence number is not 0
// and differs from what the mailbox holds; the sender must know that the last message was received.
#pragma once

#include "context.hpp"
#include "detail/route.hpp"
#include "groups.hpp"

namespace rocshmem {

__host__ __device__ constexpr size_t packets_for(size_t bytes) {
  return bytes / abi::PACKET_PAYLOAD + (bytes % abi::PACKET_PAYLOAD != 0 ? 1 : 0);
}

namespace detail {

ROCSHMEM_INLINE void post_packet(Packet* packet, uint64_t payload, uint32_t sequence) {
  const auto low = static_cast<uint32_t>(payload);
  const auto high = static_cast<uint32_t>(payload >> 32);
  vendor::store_remote(reinterpret_cast<vendor::Chunk*>(packet), {{low, sequence, high, sequence}});
}

ROCSHMEM_INLINE Waited<uint64_t> await_packet(abi::State* state, Operation operation, int pe,
                                              const Packet* packet, uint32_t sequence) {
  vendor::Chunk seen[1];
  const uint32_t* words = seen[0].words;
  const auto has_arrived = [&] {
    vendor::load_remote(seen, reinterpret_cast<const vendor::Chunk*>(packet), 0);
    return each(words[1] == sequence, words[3] == sequence);
  };
  const bool ok = spin_until(state, has_arrived,
                             [&] { return Awaited{operation, pe, packet, sequence, words[1]}; });
  return {uint64_t{words[2]} << 32 | words[0], ok};
}

// The `index`th eight bytes of `count` elements, moved in units that suit T's alignment.
template <class T>
struct Payload {
  static constexpr size_t UNIT =
      alignof(T) < abi::PACKET_PAYLOAD ? alignof(T) : abi::PACKET_PAYLOAD;
  static constexpr size_t UNITS = abi::PACKET_PAYLOAD / UNIT;
  using Unit __attribute__((may_alias)) = WordOfSize<UNIT>;

  static ROCSHMEM_INLINE uint64_t read(const T* elements, size_t count, size_t index) {
    uint64_t payload = 0;
    for (size_t i = 0; i < UNITS; ++i) {
      const size_t unit = index * UNITS + i;
      if (unit * UNIT < count * sizeof(T))
        payload |= uint64_t{reinterpret_cast<const Unit*>(elements)[unit]} << (i * UNIT * 8);
    }
    return payload;
  }

  static ROCSHMEM_INLINE void write(T* elements, size_t count, size_t index, uint64_t payload) {
    for (size_t i = 0; i < UNITS; ++i) {
      const size_t unit = index * UNITS + i;
      if (unit * UNIT < count * sizeof(T))
        reinterpret_cast<Unit*>(elements)[unit] = static_cast<Unit>(payload >> (i * UNIT * 8));
    }
  }
};

template <class T>
ROCSHMEM_INLINE size_t packets_of(size_t count) {
  return count > SIZE_MAX / sizeof(T) ? SIZE_MAX : packets_for(count * sizeof(T));
}

ROCSHMEM_INLINE bool admit_message(const abi::ContextData& data, const Packet* mailbox,
                                   size_t packets, uint32_t sequence, int pe) {
  if (sequence != 0) return admit(data, Operation::Message, mailbox, packets, pe);
  report(state_of(data), Problem::ZeroSequence, Operation::Message, pe, mailbox, 0, 0);
  return false;
}

}  // namespace detail

// Sends `count` elements from any memory to `pe`'s mailbox.
template <class Group = Thread, class Ctx, class T>
ROCSHMEM_INLINE void send(const Ctx& ctx, Packet* mailbox, const T* source, size_t count,
                          uint32_t sequence, int pe) {
  const size_t packets = detail::packets_of<T>(count);
  Group::sync();
  if (!detail::admit_message(ctx.data, mailbox, packets, sequence, pe)) return;
  Packet* remote = detail::on_peer(ctx, mailbox, pe);
  for (size_t i = Group::rank(); i < packets; i += Group::size()) {
    detail::post_packet(remote + i, detail::Payload<T>::read(source, count, i), sequence);
  }
  vendor::finish_remote_stores();
  Group::sync();
}

// Waits for that message in the caller's own mailbox. False if the job has failed.
template <class Group = Thread, class Ctx, class T>
ROCSHMEM_INLINE bool receive(const Ctx& ctx, T* dest, const Packet* mailbox, size_t count,
                             uint32_t sequence) {
  const size_t packets = detail::packets_of<T>(count);
  Group::sync();
  bool ok = detail::admit_message(ctx.data, mailbox, packets, sequence, ctx.my_pe());
  for (size_t i = Group::rank(); ok && i < packets; i += Group::size()) {
    const auto payload = detail::await_packet(detail::state_of(ctx.data), abi::Operation::Message,
                                              detail::ANY_PE, mailbox + i, sequence);
    detail::Payload<T>::write(dest, count, i, payload.value);
    ok = payload.ok;
  }
  return !Group::any(!ok);
}

}  // namespace rocshmem
