// Low-latency dispatch and combine: one message on each channel, with one chunk of tokens.
//
// An expert's rows are in the order of their sources, and then of the choices there. A sender gives
// each choice its place among its own for that expert, and each expert its total. So a receiver
// needs nothing from another channel.
//
//   an area    the totals, a record for each token, and their rows
//   a record   an expert and a place for each choice, and the scales
//   a route    a stamp; the expert of each of this PE's choices; and for each choice and member,
//              the row that has arrived here
//
// A combine puts each row to its source, where a slot has room for every choice of the chunk.
// Results are not `Streamed`: they are small enough for the next kernel to find in a cache.
#pragma once

#include "fp8.hpp"

namespace rocshmem::experts {

struct LowLatency {
  Channel& channel;
  const Terms& terms;
  const Packing& packing;
  // This PE's tokens, and their choices.
  u32 tokens;
  const int64_t* choices;
  u32* route;

  ROCSHMEM_INLINE void send_tokens(const char* x) const {
    char* area = channel.send_slot();
    place_choices(area);
    const char* from = x + size_t{first_token()} * terms.hidden * 2;
    if (terms.format == BF16) {
      copy<Cached, Cached>(area + packing.rows, from, own_tokens() * packing.row_bytes);
    } else {
      quantize(area + packing.rows, from, own_tokens() * groups(), terms.format != FP8,
               [&](u32 group, float scale) {
                 keep_scale(record(area, packing, group / groups()) + size_t{2} * terms.top_k,
                            group % groups(), scale);
               });
    }
    send_to_relays(channel, packing, own_tokens(), [&](u32 token, u32 node) {
      for (u32 k = 0; k < terms.top_k; ++k) {
        const u32 expert = chosen()[token * terms.top_k + k];
        if (expert < terms.experts && channel.member(expert / local_experts()).node == node)
          return true;
      }
      return false;
    });
  }

  // `statistics` may be null.
  ROCSHMEM_INLINE void receive_tokens(char* out, u32* scales, u32* counts, u32* statistics) const {
    const u32 size = channel.size();
    const u32* starts = find_starts(counts, statistics);
    if (blockIdx.x == 0 && Block::rank() == 0) *route = channel.new_stamp();
    const auto find = [&](u32 i) {
      const u32 choice = i / size;
      const u32* pair = record(channel.area_of(i % size, packing), packing, choice / terms.top_k) +
                        size_t{choice % terms.top_k} * 2;
      const u32 local = pair[0] - channel.me() * local_experts();
      u32 row = NONE;
      if (local < local_experts()) {
        const u32 place = starts[i % size * local_experts() + local] + pair[1];
        if (place < expert_rows()) row = local * expert_rows() + place;
      }
      return rows()[i] = row;
    };
    const u32 words = scale_words();
    const auto work = [&](u32 i, u32 row, Pieces pieces) {
      char* area = channel.area_of(i % size, packing);
      const u32 token = i / size / terms.top_k;
      const u32* from = vendor::opaque(record(area, packing, token) + size_t{2} * terms.top_k);
      // An expert's scales are stored by word, and then by row.
      u32* to =
          vendor::opaque(scales + size_t{row - row % expert_rows()} * words + row % expert_rows());
      const auto copy_scale = [&](u32 word) {
        if (word < words) to[size_t{word} * expert_rows()] = from[word];
      };
      pieces.copy<Cached, Cached>(out + size_t{row} * packing.row_bytes,
                                  area + packing.rows + size_t{token} * packing.row_bytes,
                                  copy_scale);
    };
    for_each_piece(chunk_choices() * size, packing.row_bytes, find, work);
  }

  // This PE's own rows can stay in `x` if the same kernel sums them. After a kernel that only
  // sends, the program may overwrite `x`.
  ROCSHMEM_INLINE void send_answers(const char* x, bool keeps_own) const {
    const u32 size = channel.size();
    const auto find = [&](u32 i) {
      return keeps_own && i % size == channel.me() ? NONE : arrived_row(i);
    };
    const auto work = [&](u32 i, u32 row, Pieces pieces) {
      put_pieces(channel.team, channel.send_slot() + size_t{i / size} * packing.row_bytes,
                 x + size_t{row} * packing.row_bytes, pieces, i % size);
    };
    for_each_piece(chunk_choices() * size, packing.row_bytes, find, work);
  }

  ROCSHMEM_INLINE void sum_answers(const char* x, bool keeps_own, char* out,
                                   const float* weights) const {
    sum_rows(
        out + size_t{first_token()} * packing.row_bytes, packing.row_bytes, own_tokens(),
        terms.top_k, [&](u32 token, u32 k) {
          const u32 own = token * terms.top_k + k;
          const int64_t expert = choices[first_choice() + own];
          const u32 kept = keeps_own ? arrived_row(own * channel.size() + channel.me()) : NONE;
          if (expert != -1 && expert != static_cast<int32_t>(chosen()[own])) {
            fail_job(channel.team,
                     "token {} chooses expert {} in a combine, but not in the handle's dispatch",
                     first_token() + token, expert);
          }
          const char* row = kept != NONE ? x + size_t{kept} * packing.row_bytes
                                         : channel.receive_slot() + size_t{own} * packing.row_bytes;
          return Addend{expert == -1 ? nullptr : row, weights[first_choice() + own]};
        });
  }

  // After a failure, an expert has no rows and a token's sum is NaN.
  ROCSHMEM_INLINE void clear_counts(u32* counts) const {
    if (blockIdx.x == 0) for_each(local_experts(), [&](u32 local) { counts[local] = 0; });
  }
  ROCSHMEM_INLINE void spoil_sums(char* out) const {
    spoil(out + size_t{first_token()} * packing.row_bytes,
          size_t{own_tokens()} * packing.row_bytes);
  }

 private:
  // One for each expert.
  template <int>
  static ROCSHMEM_INLINE u32* counters() {
    __shared__ u32 words[MOST_EXPERTS];
    return words;
  }

  ROCSHMEM_INLINE u32 groups() const { return terms.hidden / SCALE_GROUP; }
  // Four exponents share a word.
  ROCSHMEM_INLINE u32 scale_words() const {
    if (terms.format == BF16) return 0;
    return terms.format == FP8_EXPONENTS ? (groups() + 3) / 4 : groups();
  }
  ROCSHMEM_INLINE u32 local_experts() const { return terms.experts / channel.size(); }
  ROCSHMEM_INLINE u32 expert_rows() const { return channel.size() * terms.most_tokens; }
  ROCSHMEM_INLINE u32 first_token() const { return blockIdx.x * packing.chunk_tokens; }
  ROCSHMEM_INLINE u32 first_choice() const { return first_token() * terms.top_k; }
  ROCSHMEM_INLINE u32 own_tokens() const {
    return below(tokens, first_token(), packing.chunk_tokens);
  }
  // Those that any member may have.
  ROCSHMEM_INLINE u32 chunk_choices() const {
    return below(terms.most_tokens, first_token(), packing.chunk_tokens) * terms.top_k;
  }
  // This chunk's parts of the route.
  ROCSHMEM_INLINE u32* chosen() const { return route + 1 + first_choice(); }
  ROCSHMEM_INLINE u32* rows() const {
    return route + 1 + size_t{terms.most_tokens} * terms.top_k +
           size_t{first_choice()} * channel.size();
  }
  // One of those, or NONE.
  ROCSHMEM_INLINE u32 arrived_row(u32 i) const {
    const u32 row = rows()[i];
    return row < local_experts() * expert_rows() ? row : NONE;
  }

  ROCSHMEM_INLINE void place_choices(char* area) const {
    u32* totals = counters<0>();
    u32* earlier = counters<1>();
    for_each(terms.experts, [&](u32 expert) { totals[expert] = earlier[expert] = 0; });
    Block::sync();
    for_each(tokens * terms.top_k, [&](u32 i) {
      const u32 expert = expert_of(channel.team, choices, i, terms);
      if (expert == NONE) return;
      atomicAdd(totals + expert, 1U);
      if (i < first_choice()) atomicAdd(earlier + expert, 1U);
    });
    Block::sync();
    for_each(terms.experts,
             [&](u32 expert) { reinterpret_cast<u32*>(area)[expert] = totals[expert]; });
    for_each(chunk_choices(), [&](u32 i) {
      const int64_t* own = choices + first_choice();
      const int64_t expert = i < own_tokens() * terms.top_k ? own[i] : -1;
      const bool exists = expert >= 0 && expert < terms.experts;
      u32 place = exists ? earlier[expert] : 0;
      for (u32 before = 0; exists && before < i; ++before) place += own[before] == expert ? 1 : 0;
      u32* pair = record(area, packing, i / terms.top_k) + size_t{i % terms.top_k} * 2;
      chosen()[i] = pair[0] = exists ? static_cast<u32>(expert) : NONE;
      pair[1] = place;
    });
  }

  // For each member and local expert, the place of that member's first row.
  ROCSHMEM_INLINE const u32* find_starts(u32* counts, u32* statistics) const {
    u32* starts = counters<0>();
    for_each(terms.experts, [&](u32 i) {
      const auto* totals =
          reinterpret_cast<const u32*>(channel.area_of(i / local_experts(), packing));
      starts[i] = totals[channel.me() * local_experts() + i % local_experts()];
    });
    Block::sync();
    for_each(local_experts(), [&](u32 local) {
      u32 count = 0;
      for (u32 i = local; i < terms.experts; i += local_experts()) {
        const u32 total = starts[i];
        starts[i] = count;
        count += total;
      }
      if (blockIdx.x != 0) return;
      if (count > expert_rows()) {
        fail_job(channel.team,
                 "expert {} gets {} rows, and has room for {}: tokens choose it twice",
                 channel.me() * local_experts() + local, count, expert_rows());
      }
      counts[local] = least(count, expert_rows());
      if (statistics != nullptr) statistics[local] += count;
    });
    return starts;
  }

  // Adds a scale to a record's `words`, in the form in which receivers store it.
  ROCSHMEM_INLINE void keep_scale(u32* words, u32 group, float scale) const {
    // Otherwise nvcc makes a copy of the quantizing loop for each case, and spills.
    if (vendor::opaque(terms.format) != FP8_EXPONENTS) {
      words[group] = __float_as_uint(scale);
      return;
    }
    auto* exponents = reinterpret_cast<uint8_t*>(words);
    exponents[group] = static_cast<uint8_t>(__float_as_uint(scale) >> 23);
    if (group + 1 < groups()) return;
    ROCSHMEM_NO_UNROLL
    for (u32 unused = groups(); unused % 4 != 0; ++unused) exponents[unused] = 0;
  }
};

}  // namespace rocshmem::experts
