// One operation for a NIC or the proxy, and how it becomes an mlx5 WQE.
#pragma once

#include "mlx5.hpp"
#include "regions.hpp"

namespace rocshmem::net {

using detail::address_of;

enum class Verb : uint32_t {
  Nop,
  // Up to 16 bytes, held in `first` and `second`.
  WriteValue,
  // Up to INLINE_BYTES, from any memory at `first`.
  WriteInline,
  // From or to the registered memory at `first`.
  Write,
  Read,
  // The operand is `first`, the value to compare with `second`, and `size` the result's offset.
  FetchAdd,
  CompareSwap,
  // An atomic that no NIC has, or a flush, for the proxy. Its fields are as for the two above.
  Command,
};

struct Work {
  // As `code_of` packs it.
  uint32_t code;
  uint32_t size;
  // This PE's copy of the symmetric address.
  uint64_t remote;
  uint64_t first;
  uint64_t second;
  // Unless 0, this PE's copy of a signal that a second WQE updates with `second`, after a write.
  uint64_t signal = 0;

  ROCSHMEM_INLINE Verb verb() const { return static_cast<Verb>(code & 0xf); }
  ROCSHMEM_INLINE uint32_t flags() const { return code >> 8 & 0xff; }
  ROCSHMEM_INLINE uint32_t op() const { return code >> 4 & 0xf; }
  ROCSHMEM_INLINE uint32_t width() const { return code >> 16; }
  ROCSHMEM_INLINE uint32_t region() const { return code >> 16; }
};

// `op` is that of an atomic or a signal. An atomic has a width, and a Write or Read a local region.
ROCSHMEM_INLINE uint32_t code_of(Verb verb, bool fenced = false, uint32_t op = 0,
                                 uint32_t width_or_region = 0) {
  return static_cast<uint32_t>(verb) | op << 4 | (fenced ? abi::WQE_FENCED << 8 : 0) |
         width_or_region << 16;
}

struct __attribute__((may_alias)) FourBytes {
  uint32_t bits;
};

// The four bytes at `offset` among the `size` at `bytes`, with zeros past their end.
ROCSHMEM_INLINE uint32_t word_at(const unsigned char* bytes, uint32_t size, uint32_t offset) {
  if (address_of(bytes) % 4 == 0 && offset + 4 <= size)
    return reinterpret_cast<const FourBytes*>(bytes + offset)->bits;
  uint32_t word = 0;
  ROCSHMEM_NO_UNROLL
  for (uint32_t at = offset; at < detail::smaller(offset + 4, size); ++at) {
    word |= uint32_t{bytes[at]} << at % 4 * 8;
  }
  return word;
}

// The same for an inline payload, by the word's index.
ROCSHMEM_INLINE uint32_t payload_word(const Work& work, uint32_t index) {
  if (work.verb() == Verb::WriteValue) {
    return index < 4 ? mlx5::low((index < 2 ? work.first : work.second) >> index % 2 * 32) : 0;
  }
  return word_at(reinterpret_cast<const unsigned char*>(work.first), work.size, index * 4);
}

// Writes a payload's segments, and gives their number.
ROCSHMEM_INLINE uint32_t write_inline(mlx5::Segment* first, const Work& work) {
  const uint32_t segments = mlx5::inline_segments(work.size);
  ROCSHMEM_NO_UNROLL
  for (uint32_t i = 0; i < segments; ++i) {
    const uint32_t head = i == 0 ? mlx5::inline_header(work.size) : payload_word(work, 3);
    vendor::store_remote(first + i,
                         {{head, payload_word(work, 4 * i), payload_word(work, 4 * i + 1),
                           payload_word(work, 4 * i + 2)}});
  }
  return segments;
}

// The same for a command. Only proxied queues take those, and their addresses are offsets.
ROCSHMEM_INLINE uint32_t write_command(mlx5::Segment* first, const Work& work, uint64_t remote) {
  using mlx5::high;
  using mlx5::low;
  vendor::store_remote(first, {{mlx5::inline_header(sizeof(abi::ProxyCommand)), work.op(),
                                work.width(), abi::REGION_HEAP}});
  vendor::store_remote(first + 1, {{work.size, low(remote), high(remote), low(work.first)}});
  vendor::store_remote(first + 2, {{high(work.first), low(work.second), high(work.second), 0}});
  return 3;
}

ROCSHMEM_INLINE uint32_t opcode_of(Verb verb) {
  switch (verb) {
    case Verb::Nop: return abi::OPCODE_NOP;
    case Verb::Read: return abi::OPCODE_READ;
    case Verb::FetchAdd: return abi::OPCODE_FETCH_ADD;
    case Verb::CompareSwap: return abi::OPCODE_COMPARE_SWAP;
    case Verb::Command: return abi::OPCODE_SEND;
    default: return abi::OPCODE_WRITE;
  }
}

// Writes a queue's WQEs. The constructor loads the fields that most WQEs need, all at once:
// after the poster's acquire, each of those loads would miss the cache in turn.
class WqeWriter {
 public:
  ROCSHMEM_INLINE WqeWriter(const abi::Network* network, abi::SendQueue* queue)
      : depth(queue->depth),
        network_(network),
        queue_(queue),
        entries_(reinterpret_cast<abi::Wqe*>(queue->entries)),
        to_remote_(queue->to_remote),
        rkey_(queue->rkey),
        number_(queue->number) {}

  ROCSHMEM_INLINE abi::SendQueue* queue() const { return queue_; }

  ROCSHMEM_INLINE mlx5::Segment* wqe_at(uint32_t index) const {
    return reinterpret_cast<mlx5::Segment*>(entries_ + (index & (depth - 1)));
  }

  // As `write`, without the code for a direct queue.
  ROCSHMEM_INLINE void write_proxied(uint32_t index, const Work& work,
                                     uint32_t more_flags = 0) const {
    if (is_direct()) __builtin_unreachable();
    write(index, work, more_flags);
  }

  ROCSHMEM_INLINE void write(uint32_t index, const Work& work, uint32_t more_flags = 0) const {
    mlx5::Segment* entry = wqe_at(index);
    const uint32_t segments = 1 + write_body(entry + 1, work);
    vendor::store_remote(entry, mlx5::control(index, opcode_of(work.verb()), number_, segments,
                                              work.flags() | more_flags));
  }

  // The second WQE of a write with a signal. Setting one is an atomic too: a NIC's atomic reads
  // and then writes its word, and would undo a plain write in between. An add needs no fence,
  // since a NIC and the proxy both do an atomic after the earlier writes.
  ROCSHMEM_INLINE Work signal_of(const Work& write) const {
    const bool adds = write.op() == static_cast<uint32_t>(abi::AtomicOp::Add);
    return {code_of(adds ? Verb::FetchAdd : Verb::Command, !adds, write.op(), sizeof(uint64_t)), 0,
            write.signal, write.second, 0};
  }

  ROCSHMEM_INLINE bool is_direct() const { return rkey_ == 0; }

  const uint32_t depth;

 private:
  // Writes the segments after the control segment, and gives their number.
  ROCSHMEM_INLINE uint32_t write_body(mlx5::Segment* body, const Work& work) const {
    const Verb verb = work.verb();
    if (verb == Verb::Nop) return 0;
    const uint64_t remote = work.remote + to_remote_;
    if (verb == Verb::Command) return write_command(body, work, remote);

    const uint32_t rkey = is_direct() ? piece_key(network_, work.remote, queue_->peer) : rkey_;
    vendor::store_remote(body, mlx5::remote_address(remote, rkey));
    if (verb == Verb::FetchAdd || verb == Verb::CompareSwap) {
      const abi::LocalRegion& bounce = region_at(network_, abi::REGION_BOUNCE);
      vendor::store_remote(body + 1, mlx5::atomic(work.first, work.second));
      vendor::store_remote(body + 2, mlx5::data(8, bounce.lkey, bounce.base + work.size));
      return 3;
    }
    if (verb == Verb::Write || verb == Verb::Read) {
      const abi::LocalRegion& local = region_at(network_, work.region());
      const uint32_t lkey = is_direct() && work.region() == abi::REGION_HEAP
                                ? piece_key(network_, work.first, network_->n_pes)
                                : local.lkey;
      const uint64_t address = local.base + (work.first - local.address);
      vendor::store_remote(body + 1, mlx5::data(work.size, lkey, address));
      return 2;
    }
    return 1 + write_inline(body + 1, work);
  }

  const abi::Network* network_;
  abi::SendQueue* queue_;
  abi::Wqe* entries_;
  uint64_t to_remote_;
  uint32_t rkey_;
  uint32_t number_;
};

}  // namespace rocshmem::net
