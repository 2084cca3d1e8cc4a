// Flag-in-data messages.
#include "common.hpp"

// In packets of the mailboxes, and in elements of the data.
struct Message {
  uint64_t mailbox;
  uint64_t first;
  uint64_t count;
};

template <class Group, class T>
ROCSHMEM_INLINE void handle_each(const Context<>& ctx, Verdict* verdict, bool sends,
                                 Packet* mailboxes, T* data, const Message* messages, size_t count,
                                 uint32_t sequence) {
  for (size_t i = Place<Group>::in_grid(); i < count; i += Place<Group>::per_grid()) {
    const Message message = messages[i];
    Packet* mailbox = mailboxes + message.mailbox;
    if (sends) {
      send<Group>(ctx, mailbox, data + message.first, message.count, sequence, ring(ctx, 1));
    } else {
      CHECK(receive<Group>(ctx, data + message.first, mailbox, message.count, sequence));
    }
  }
}

#define MESSAGES_KERNEL(name, T)                                                                   \
  extern "C" __global__ void name(TEST_PARAMETERS, Scope scope, uint32_t sends, Packet* mailboxes, \
                                  Pointer<T> data, const Message* messages, size_t count,          \
                                  uint32_t sequence) {                                             \
    AT_SCOPE(scope, handle_each, ctx, verdict, sends != 0, mailboxes, data, messages, count,       \
             sequence);                                                                            \
  }
MESSAGES_KERNEL(messages_of_1, uint8_t)
MESSAGES_KERNEL(messages_of_4, uint32_t)

// Block 0 sends a word a thread round the ring, and block 1 answers, so each mailbox is used again
// as soon as that is allowed.
extern "C" __global__ void ping_pong(TEST_PARAMETERS, Packet* there, Packet* back,
                                     uint32_t rounds) {
  const unsigned rank = Block::rank();
  const int me = ctx.my_pe();
  for (uint32_t round = 1; round <= rounds; ++round) {
    uint64_t word = stamp(me, ring(ctx, 1), round, rank);
    if (blockIdx.x == 0) {
      send(ctx, there + rank, &word, 1, round, ring(ctx, 1));
      if (!receive(ctx, &word, back + rank, 1, round)) return;
      CHECK_EQUAL(word, ~stamp(me, ring(ctx, 1), round, rank));
    } else {
      if (!receive(ctx, &word, there + rank, 1, round)) return;
      word = ~word;
      send(ctx, back + rank, &word, 1, round, ring(ctx, -1));
    }
  }
}
