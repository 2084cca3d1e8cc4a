// A normal dispatch.
//
//   an area    a record for each token, and their rows
//   a record   the token's place on each member, its experts, their weights, and its scales
#pragma once

#include "route.hpp"

namespace rocshmem::experts {

struct Dispatch : Route {
  ROCSHMEM_INLINE void run(const Rows& in, const Rows& out) const {
    const Chunks all = chunks();
    const auto send = [&](u32 message) { send_tokens(in, all.first(message), all.count); };
    const auto receive = [&](u32 message) { receive_tokens(out, all.first(message), all.count); };
    if (!follow() || !channel.exchange(all.messages, Reach::Relays, send, receive))
      return spoil(out.choices, size_t{rows} * terms.top_k * sizeof(int64_t));
    // The rows that stay empty choose no expert.
    for (size_t i = size_t{start(channel.size())} * terms.top_k +
                    size_t{blockIdx.x} * Block::size() + Block::rank();
         i < size_t{rows} * terms.top_k; i += size_t{gridDim.x} * Block::size()) {
      out.choices[i] = -1;
      out.weights[i] = 0;
    }
  }

 private:
  ROCSHMEM_INLINE void send_tokens(const Rows& in, u32 first, u32 count) const {
    char* area = channel.send_slot();
    const u32 own = below(tokens, first, count);
    for_each(count * packing.record_words, [&](u32 i) {
      record(area, packing, 0)[i] =
          record_word(in, first + i / packing.record_words, i % packing.record_words);
    });
    copy<Streamed, Cached>(area + packing.rows, in.values + size_t{first} * packing.row_bytes,
                           own * packing.row_bytes);
    send_to_relays(channel, packing, own, [&](u32 token, u32 node) {
      for (u32 pe = 0; pe < channel.size(); ++pe) {
        if (channel.member(pe).node == node && place(first + token, pe) != NONE) return true;
      }
      return false;
    });
  }

  ROCSHMEM_INLINE u32 groups() const {
    return packing.record_words - channel.size() - 2 * terms.top_k;
  }

  ROCSHMEM_INLINE u32 record_word(const Rows& in, u32 token, u32 word) const {
    if (token >= tokens) return NONE;
    const u32 size = channel.size();
    const u32 top_k = terms.top_k;
    const size_t choice = size_t{token} * top_k + (word - size);
    // One load, since those of a wave's branches would miss the cache one after another.
    const u32 value = *(word < size           ? places + (size_t{token} * size + word)
                        : word < size + top_k ? reinterpret_cast<const u32*>(in.choices + choice)
                        : word < size + 2 * top_k
                            ? in.weights + (choice - top_k)
                            : in.scales + (size_t{token} * groups() + (word - size - 2 * top_k)));
    if (word - size >= top_k) return value;
    const u32 expert = expert_of(channel.team, in.choices, choice, terms);
    if (expert != NONE && place(token, expert / (terms.experts / channel.size())) == NONE)
      fail_job(channel.team, "token {} chooses expert {}, but its layout lacks that expert's rank",
               token, expert);
    return expert;
  }

  ROCSHMEM_INLINE void receive_tokens(const Rows& out, u32 first, u32 count) const {
    const u32 size = channel.size();
    const auto find = [&](u32 i) {
      const u32 source = i % size;
      const u32* theirs = record(channel.area_of(source, packing), packing, i / size);
      const u32 row = row_at(source, theirs[channel.me()]);
      if (row == NONE) return NONE;
      u32 seat = 0;
      for (u32 pe = 0; pe < channel.me(); ++pe) seat += pe != source && theirs[pe] != NONE ? 1 : 0;
      origins[row] = origin_of(first + i / size, seat);
      return row;
    };
    for_each_piece(count * size, packing.row_bytes, find, [&](u32 i, u32 row, Pieces pieces) {
      char* area = channel.area_of(i % size, packing);
      const u32 token = i / size;
      const u32* words = vendor::opaque(record(area, packing, token) + size);
      pieces.copy<Cached, Streamed>(out.values + size_t{row} * packing.row_bytes,
                                    area + packing.rows + size_t{token} * packing.row_bytes,
                                    [&](u32 word) { unpack(out, row, word, words); });
    });
  }

  // Stores a row's local choice, weight and scale with the index `i`, where it has so many.
  ROCSHMEM_INLINE void unpack(const Rows& out, size_t row, u32 i, const u32* words) const {
    if (i < terms.top_k) {
      const u32 local_experts = terms.experts / channel.size();
      const u32 local = words[i] - channel.me() * local_experts;
      const u32 weight = words[terms.top_k + i];
      out.choices[row * terms.top_k + i] = local < local_experts ? int64_t{local} : -1;
      out.weights[row * terms.top_k + i] = local < local_experts ? weight : 0;
    }
    if (i < groups()) out.scales[row * groups() + i] = words[2 * terms.top_k + i];
  }
};

}  // namespace rocshmem::experts
