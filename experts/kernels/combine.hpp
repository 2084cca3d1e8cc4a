// A normal combine. It stores each row in its source's slot, which has room for every token and
// seat: first for their weights, which are their records, and then for their rows. A PE's own rows
// stay in place.
//
// The slots' traffic is most of the work, and is fast only while a cache holds them. So messages
// are short, their rows fill the first seats, and what they need is listed for many at once.
// The cache's bandwidth is then the limit, so a GPU's copy unit would move the rows no faster.
#pragma once

#include "route.hpp"

namespace rocshmem::experts {

struct Combine : Route {
  Rows in;
  Rows out;
  // Null, or what to add to each token's sum.
  const char* biases[2];

  ROCSHMEM_INLINE void run() const {
    const Chunks all = chunks();
    // The tokens that the lists have room for.
    const u32 window = MOST_THREADS / (all.count * width()) * all.count;
    const Item own{Block::rank() / columns(), Block::rank() % columns()};
    // A thread's first loads are in flight while the block waits.
    Chunk held[COPY_DEPTH];
    // The message's first token in the lists.
    u32 listed = window - all.count;
    const auto prepare = [&](u32 message) {
      listed += all.count;
      if (listed == window) list(all, message, window), listed = 0;
      load(held, moves_of(listed, all.count, own), own.column);
    };
    const auto send = [&](u32 message) {
      send_rows(held, listed, all.count, own);
      send_rest(channel.half_slot(message), all.count, listed);
    };
    const auto receive = [&](u32 message) {
      sum(channel.half_slot(message), all.first(message), all.count, listed, own);
    };
    if (!follow() || !channel.exchange_in_step(all.messages, prepare, send, receive))
      spoil(out.values, size_t{tokens} * packing.row_bytes);
  }

 private:
  // What a thread takes at once: a chunk of each row of one of the message's tokens.
  struct Item {
    u32 token;
    u32 column;
  };

  struct Move {
    const Chunk* from;
    Chunk* to;
  };

  struct Moves {
    const Move* first;
    int count;
  };

  // A list has room for `width` entries for each token of a window: those that it sends, or those
  // of one message earlier, which it sums meanwhile.
  struct Lists {
    // By member, the row that is its token's, or NONE.
    u32 rows[MOST_THREADS];
    // Those rows that go to mapped members.
    Move moves[MOST_THREADS];
    Addend addends[MOST_THREADS];
    uint16_t move_counts[MOST_THREADS / 3];
    uint16_t addend_counts[MOST_THREADS / 3];
  };
  static ROCSHMEM_INLINE Lists& lists() {
    __shared__ Lists lists;
    return lists;
  }

  ROCSHMEM_INLINE u32 width() const { return channel.size() + 2; }
  ROCSHMEM_INLINE u32 columns() const { return packing.row_bytes / sizeof(Chunk); }
  // The index of a row, and of its weights, in a slot.
  ROCSHMEM_INLINE u32 index_of(u32 seat, u32 token, u32 count) const {
    return least(seat, channel.size() - 1) * count + token;
  }
  ROCSHMEM_INLINE char* row_in(char* slot, u32 index) const {
    return slot + packing.rows + size_t{index} * packing.row_bytes;
  }

  // The row that has a member's token, or NONE.
  ROCSHMEM_INLINE u32 row_of(u32 source, u32 token) const {
    u32 low = start(source);
    u32 end = least(start(source + 1), rows);
    while (low < end) {
      const u32 middle = low + (end - low) / 2;
      const u32 origin = token_of(origins[middle]);
      if (origin == token) return middle;
      origin < token ? low = middle + 1 : end = middle;
    }
    return NONE;
  }

  // Lists `count` tokens, from those of that message on.
  ROCSHMEM_INLINE void list(const Chunks& all, u32 message, u32 count) const {
    Lists& to = lists();
    const u32 size = channel.size();
    Block::sync();  // All threads are done with the last window's.
    for_each(count * width(), [&](u32 i) {
      const u32 pe = i % width();
      const u32 ahead = i / width() / all.count;
      const u32 own = i / width() % all.count;
      const bool is_sent = pe < size && pe != channel.me() && message + ahead < all.messages;
      const u32 row = to.rows[i] = is_sent ? row_of(pe, all.first(message + ahead) + own) : NONE;
      to.moves[i].to = nullptr;
      if (row != NONE) {
        char* there = row_in(channel.half_slot(message + ahead),
                             index_of(seat_of(origins[row]), own, all.count));
        to.moves[i] = {reinterpret_cast<const Chunk*>(in.values + size_t{row} * packing.row_bytes),
                       reinterpret_cast<Chunk*>(direct(channel.team, there, pe))};
      }
      const u32 token = message + ahead == 0 ? NONE : all.first(message + ahead - 1) + own;
      to.addends[i] = {addend(token, pe), 1};
    });
    Block::sync();
    for_each(count, [&](u32 token) {
      Move* moves = to.moves + size_t{token} * width();
      Addend* addends = to.addends + size_t{token} * width();
      // That of the message before.
      char* slot = channel.half_slot(message + token / all.count + 2);
      u32 move_count = 0;
      u32 addend_count = 0;
      u32 seat = 0;
      ROCSHMEM_NO_UNROLL
      for (u32 pe = 0; pe < width(); ++pe) {
        if (moves[pe].to != nullptr) moves[move_count++] = moves[pe];
        const void* row = addends[pe].row;
        if (row == &to) row = row_in(slot, index_of(seat++, token % all.count, all.count));
        if (row != nullptr) addends[addend_count++].row = row;
      }
      to.move_counts[token] = move_count;
      to.addend_counts[token] = addend_count;
    });
    Block::sync();
  }

  // A member's row for a token or, after the members', a bias. It is null if there is none, and the
  // lists' address if it will be in a slot.
  ROCSHMEM_INLINE const void* addend(u32 token, u32 pe) const {
    if (token >= tokens) return nullptr;
    if (pe >= channel.size()) {
      const char* bias = pe == channel.size() ? biases[0] : biases[1];
      return bias == nullptr ? nullptr : bias + size_t{token} * packing.row_bytes;
    }
    if (place(token, pe) == NONE) return nullptr;
    if (pe != channel.me()) return &lists();
    const u32 row = row_at(pe, place(token, pe));
    return row == NONE ? nullptr : in.values + size_t{row} * packing.row_bytes;
  }

  // A thread's next, without a division. The message has `count` tokens.
  ROCSHMEM_INLINE Item after(Item item, u32 count) const {
    item.column += Block::size();
    ROCSHMEM_NO_UNROLL
    for (; item.column >= columns() && item.token < count; ++item.token) item.column -= columns();
    return item;
  }

  ROCSHMEM_INLINE Moves moves_of(u32 listed, u32 count, Item item) const {
    const u32 token = listed + item.token;
    return {lists().moves + size_t{token} * width(),
            item.token < count ? lists().move_counts[token] : 0};
  }
  static ROCSHMEM_INLINE void load(Chunk (&chunks)[COPY_DEPTH], Moves moves, u32 column) {
    for (int i = 0; i < int{COPY_DEPTH}; ++i)
      chunks[i] = i < moves.count ? Streamed::load(moves.first[i].from + column) : Chunk{};
  }

  // `chunks` has the loads of the thread's first `item`.
  ROCSHMEM_INLINE void send_rows(Chunk (&chunks)[COPY_DEPTH], u32 listed, u32 count,
                                 Item item) const {
    ROCSHMEM_NO_UNROLL
    for (Moves moves = moves_of(listed, count, item);; load(chunks, moves, item.column)) {
      for (int i = 0; i < int{COPY_DEPTH} && i < moves.count; ++i)
        Remote::store(moves.first[i].to + item.column, chunks[i]);
      moves = {moves.first + COPY_DEPTH, moves.count - int{COPY_DEPTH}};
      if (moves.count > 0) continue;
      item = after(item, count);
      if (item.token >= count) return;
      moves = moves_of(listed, count, item);
    }
  }

  // The weights, and the rows that take a put.
  ROCSHMEM_INLINE void send_rest(char* slot, u32 count, u32 listed) const {
    const u32* found = lists().rows + size_t{listed} * width();
    const auto there = [&](u32 i) {
      return index_of(seat_of(origins[found[i]]), i / width(), count);
    };
    for_each(count * width() * terms.top_k, [&](u32 at) {
      const u32 i = at / terms.top_k;
      const u32 k = at % terms.top_k;
      if (found[i] == NONE) return;
      p(channel.team, record(slot, packing, there(i)) + k,
        in.weights[size_t{found[i]} * terms.top_k + k], static_cast<int>(i % width()));
    });
    if (!IS_INSTRUMENTED && !channel.spans_nodes()) return;
    ROCSHMEM_NO_UNROLL
    for (u32 i = Wave::index(); i < count * width(); i += waves()) {
      if (found[i] == NONE || direct(channel.team, slot, i % width()) != nullptr) continue;
      put_row(channel.team, row_in(slot, there(i)),
              in.values + size_t{found[i]} * packing.row_bytes, packing.row_bytes, i % width());
    }
  }

  ROCSHMEM_INLINE void sum(char* slot, u32 first, u32 count, u32 listed, Item item) const {
    const u32 own = below(tokens, first, count);
    auto* sums = reinterpret_cast<Chunk*>(out.values + size_t{first} * packing.row_bytes);
    ROCSHMEM_NO_UNROLL
    for (; item.token < own; item = after(item, own)) {
      const u32 token = listed + item.token;
      Streamed::store(sums + (item.token * columns() + item.column),
                      sum_of(lists().addends + size_t{token} * width(),
                             lists().addend_counts[token], item.column));
    }
    for_each(own * terms.top_k, [&](u32 i) {
      const u32 token = i / terms.top_k;
      float sum = 0;
      for (u32 pe = 0, seat = 0; pe < channel.size(); ++pe) {
        const u32 at = place(first + token, pe);
        if (at == NONE || (pe == channel.me() && row_at(pe, at) == NONE)) continue;
        const u32* weights = pe == channel.me()
                                 ? in.weights + size_t{row_at(pe, at)} * terms.top_k
                                 : record(slot, packing, index_of(seat++, token, count));
        sum += __uint_as_float(weights[i % terms.top_k]);
      }
      out.weights[size_t{first} * terms.top_k + i] = __float_as_uint(sum);
    });
  }
};

}  // namespace rocshmem::experts
