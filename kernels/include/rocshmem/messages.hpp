// Flag-in-data messages. Every 8-byte word carries four payload bytes and the message's sequence
// number, so it vouches for itself and neither side pays for a fence. It vouches for nothing else.
//
// A mailbox is a zeroed symmetric array of packets_for(bytes) Packets. A sequence number is not 0
// and differs from what the mailbox holds; the sender must know that the last message was received.
#pragma once

#include "context.hpp"
#include "detail/peer.hpp"
#include "detail/tally.hpp"
#include "groups.hpp"
#include "strict/delivery.hpp"

namespace rocshmem {

namespace detail {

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
  detail::tally<Group>(ctx, abi::Operation::Message, count * sizeof(T), pe, mailbox);
  detail::strict::order_for<Group>(ctx.data, detail::strict::Verb::Settle, pe);
  for (size_t i = Group::rank(); i < packets; i += Group::size()) {
    detail::post_packet(ctx, mailbox + i, detail::Payload<T, size_t>::read(source, count, i),
                        sequence, pe);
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
    vendor::Chunk seen;
    ok = detail::spin_until(
        detail::state_of(ctx.data),
        [&] { return detail::is_sealed(seen = detail::peek(mailbox + i), sequence); },
        [&] {
          return detail::Awaited{abi::Operation::Message, detail::ANY_PE, mailbox + i, sequence,
                                 seen.words[1]};
        });
    detail::Payload<T, size_t>::write(dest, count, i, detail::unseal(seen));
  }
  return !Group::any(!ok);
}

}  // namespace rocshmem
