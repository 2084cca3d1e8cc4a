// A channel joins the blocks of one index on all members, so no grid needs a barrier. In each
// message every member sends and then receives. Messages take turns at two slots:
//
//   send n      waits until all have released message n - 2, fills slots, and raises `arrived`
//   receive n   waits for everyone's `arrived`, reads slots, and raises `released` on all
//
// A normal combine, whose messages are many and short, saves the releases: see `exchange_in_step`.
//
// A dispatch leaves its tokens in the sender's own slot and, for each other node, in that of one
// relay. Receivers load them from there. A relay passes the sender's flag on to its node.
//
// Every flag has one writer at a time and only grows, so none needs an atomic or a reset. The
// counts of messages are in the heap too, so that a graph can be replayed.
#pragma once

#include "shared.hpp"

namespace rocshmem::experts {

// Whom a sender's flag reaches directly.
enum class Reach { All, Relays };

// Calls `visit(i)` for each i below `count`, on the block's threads in turn.
template <class Visit>
ROCSHMEM_INLINE void for_each(u32 count, Visit visit) {
  ROCSHMEM_NO_UNROLL
  for (u32 i = Block::rank(); i < count; i += Block::size()) visit(i);
}

ROCSHMEM_INLINE u32 waves() { return (Block::size() + Wave::width() - 1) / Wave::width(); }

// On a GPU the host launches no other shape. Knowing that saves registers, of which none is spare.
ROCSHMEM_INLINE void assume_full_block() {
#if defined(__CUDACC__) || defined(__HIP__)
  const u32 size = Block::size();
  const u32 rank = Block::rank();
  const u32 x = threadIdx.x;
  __builtin_assume(size == MOST_THREADS);
  __builtin_assume(rank == x);
#endif
}

// One block's end of its channel. Once the job has failed it does no further step, and gives false.
class Channel {
 public:
  ROCSHMEM_INLINE Channel(const Team<>& team, const Links& links, const Terms& terms)
      : team(team), links_(links), terms_(terms) {
    assume_full_block();
  }

  // Does the `steps` of one message. Adds to `waited[pe]`, unless that is null, the clock cycles
  // for which it has waited for each member.
  template <class Send, class Receive>
  ROCSHMEM_INLINE bool run(u32 steps, Reach reach, int64_t* waited, Send send, Receive receive) {
    if (!open(steps)) return false;
    if ((steps & SEND) != 0 && !send_step(reach, send)) return false;
    if ((steps & RECEIVE) != 0 && !receive_step(reach, waited, receive)) return false;
    close(steps);
    return true;
  }

  // Sends and receives `count` messages. Each leaves while the one before it is still awaited.
  template <class Send, class Receive>
  ROCSHMEM_INLINE bool exchange(u32 count, Reach reach, Send send, Receive receive) {
    if (!open(SEND | RECEIVE)) return false;
    ROCSHMEM_NO_UNROLL
    for (u32 message = 0; message <= count; ++message) {
      if (message < count && !send_step(reach, [&] { send(message); })) return false;
      if (message > 0 && !receive_step(reach, nullptr, [&] { receive(message - 1); })) return false;
    }
    close(SEND | RECEIVE);
    return true;
  }

  // The same for many short messages to all members, with one fence and one flag each. A message
  // leaves once the one before it has arrived, and then that is received. So its flag also releases
  // the one before that, and they take turns at three half slots. `prepare` precedes each wait.
  template <class Prepare, class Send, class Receive>
  ROCSHMEM_INLINE bool exchange_in_step(u32 count, Prepare prepare, Send send, Receive receive) {
    if (!open(SEND | RECEIVE)) return false;
    ROCSHMEM_NO_UNROLL
    for (u32 message = 0; message <= count; ++message) {
      prepare(message);
      const u64* flags = message == 0 ? released(0) : arrived(sent_ - 1, 0);
      if (!await_all(flags, sent_, message == 1)) return false;
      if (message < count) {
        send(message);
        if (message == 0) send_terms([](u32 /*pe*/) { return true; });
        ++sent_;
        signal_all(arrived(sent_ - 1, me()));
      }
      if (message > 0) receive(message - 1);
    }
    received_ = sent_;
    signal_all(released(me()));
    close(SEND | RECEIVE);
    return true;
  }

  // That of a message of such an exchange.
  ROCSHMEM_INLINE char* half_slot(u32 message) const {
    return slot(received_ + message % 3) + (message % 3 / 2) * (links_.slot_bytes / 2);
  }
  ROCSHMEM_INLINE char* send_slot() const { return slot(sent_); }
  ROCSHMEM_INLINE char* receive_slot() const { return slot(received_); }
  // Where this PE finds the dispatched tokens of `source`.
  ROCSHMEM_INLINE char* area_of(u32 source, const Packing& packing) const {
    const Member& from = member(source);
    return ptr(team, receive_slot() + size_t{from.area} * packing.area_bytes,
               static_cast<int>(from.relay));
  }

  // Tells the route that the message being received makes from any other. All members get the same.
  ROCSHMEM_INLINE u32 new_stamp() const { return static_cast<u32>(received_) + 1; }
  // Makes a route's stamp one of the call's terms.
  ROCSHMEM_INLINE void follow(u32 stamp) { stamp_ = stamp; }

  ROCSHMEM_INLINE u32 me() const { return team.my_pe(); }
  ROCSHMEM_INLINE u32 size() const { return team.n_pes(); }
  // Without a network all heaps are mapped, so that image needs no code for relays.
  ROCSHMEM_INLINE bool spans_nodes() const { return Team<>::has_network && links_.nodes > 1; }
  ROCSHMEM_INLINE const Member& member(u32 pe) const {
    return reinterpret_cast<const Member*>(links_.members)[pe];
  }

  const Team<>& team;

 private:
  static constexpr unsigned long long TAKEN = ~0ULL;
  static constexpr u32 TERMS = sizeof(Terms) / sizeof(u32);

  // Takes the counts that the `steps` advance. A kernel that finds one taken overlaps another.
  ROCSHMEM_INLINE bool open(u32 steps) {
    __shared__ u64 counts[2];
    bool overlaps = false;
    for_each(2, [&](u32 step) {
      counts[step] = (steps >> step & 1) != 0 ? atomicExch(count(step), TAKEN) : 0;
      overlaps = overlaps || counts[step] == TAKEN;
    });
    if (overlaps)
      fail_job(team, "two calls on one expert exchange run at once: order their streams");
    const bool is_alone = !Block::any(overlaps);
    sent_ = counts[0];
    received_ = counts[1];
    return is_alone;
  }

  ROCSHMEM_INLINE void close(u32 steps) const {
    for_each(2, [&](u32 step) {
      if ((steps >> step & 1) != 0) atomicExch(count(step), step == 0 ? sent_ : received_);
    });
  }

  template <class Send>
  ROCSHMEM_INLINE bool send_step(Reach reach, Send send) {
    if (!await_release()) return false;
    send();
    announce(reach);
    return true;
  }

  template <class Receive>
  ROCSHMEM_INLINE bool receive_step(Reach reach, int64_t* waited, Receive receive) {
    if (!await_arrival(reach, waited)) return false;
    receive();
    // Left to the next call, the release would need no fence, but would hold up a peer's sends.
    fence<Block>(team);  // The block's loads, and its earlier flags, precede this flag.
    raise(released(me()), ++received_, [](u32 /*pe*/) { return true; });
    return true;
  }

  // The last wave has the least of a short message's rows to move, and so takes the flags.
  static ROCSHMEM_INLINE bool is_last_wave() { return Wave::index() == waves() - 1; }

  // Only the last wave waits for the fence.
  ROCSHMEM_INLINE void signal_all(u64* flag) const {
    detail::sync_stores<Block>();
    if (!is_last_wave()) return;
    fence<Wave>(team);  // The block's loads and stores precede the flag.
    detail::share_out<Wave>(size(), [&](u32 pe) { p(team, flag, sent_, static_cast<int>(pe)); });
  }

  ROCSHMEM_INLINE bool await_release() const {
    return sent_ < 2 || await_all(released(0), sent_ - 1, false);
  }

  // Waits until each member's flag has reached `value`.
  ROCSHMEM_INLINE bool await_all(const u64* flags, u64 value, bool compares_terms) const {
    bool has_failed = false;
    if (is_last_wave()) {
      detail::share_out<Wave>(size(), [&](u32 pe) {
        has_failed = has_failed || !wait_until(team, flags + pe, Cmp::Ge, value) ||
                     (compares_terms && blockIdx.x == 0 && !agrees_with(pe));
      });
    }
    // The barrier passes the waiters' acquire on to the block.
    return !Block::any(has_failed);
  }

  template <class IsReached>
  ROCSHMEM_INLINE void send_terms(IsReached is_reached) const {
    if (blockIdx.x != 0) return;
    __shared__ Terms own;
    if (Block::rank() == 0) own = terms();
    Block::sync();
    for_each(size() * TERMS, [&](u32 i) {
      if (!is_reached(i / TERMS)) return;
      p(team, terms_of(sent_, me()) + i % TERMS, reinterpret_cast<const u32*>(&own)[i % TERMS],
        static_cast<int>(i / TERMS));
    });
  }

  ROCSHMEM_INLINE void announce(Reach reach) {
    const auto is_reached = [&](u32 pe) {
      return reach == Reach::All || is_near(pe) || member(pe).area_there != 0;
    };
    send_terms(is_reached);
    fence<Block>(team);  // The slots and the terms arrive before the flag.
    raise(arrived(sent_, me()), sent_ + 1, is_reached);
    ++sent_;
  }

  ROCSHMEM_INLINE bool await_arrival(Reach reach, int64_t* waited) const {
    const auto is_direct = [&](u32 pe) {
      return reach == Reach::All || is_near(pe) || member(pe).relay == me();
    };
    const auto started = static_cast<int64_t>(clock64());
    const bool is_timed = waited != nullptr && blockIdx.x == 0;
    // The lanes of a wave may leave their waits together, so each timed wait gets a wave.
    const u32 spacing = is_timed ? min(Wave::width(), Block::size()) : 1;
    // Direct flags come first, since those that they are passed on to may be waiting.
    ROCSHMEM_NO_UNROLL
    for (bool direct = true;; direct = false) {
      bool has_failed = false;
      for_each(size() * spacing, [&](u32 i) {
        const u32 pe = i / spacing;
        if (has_failed || i % spacing != 0 || is_direct(pe) != direct) return;
        has_failed = !wait_until(team, arrived(received_, pe), Cmp::Gt, received_);
        if (has_failed || blockIdx.x != 0) return;
        if (is_timed) waited[pe] += static_cast<int64_t>(clock64()) - started;
        has_failed = direct && !agrees_with(pe);
      });
      // The barrier passes the waiters' acquire on to the block.
      if (Block::any(has_failed)) return false;
      if (!direct || reach == Reach::All || !spans_nodes()) return true;
      fence<Block>(team);  // Release: passes on what the waits have acquired.
      for_each(size() * size(), [&](u32 i) {
        const u32 source = i / size();
        const u32 pe = i % size();
        if (member(source).relay == me() && source != me() && is_near(pe) && pe != me())
          p(team, arrived(received_, source), received_ + 1, static_cast<int>(pe));
      });
    }
  }

  ROCSHMEM_INLINE Terms terms() const {
    Terms own = terms_;
    own.stamp = stamp_;
    return own;
  }

  ROCSHMEM_INLINE bool is_near(u32 pe) const {
    return !spans_nodes() || member(pe).node == member(me()).node;
  }
  ROCSHMEM_INLINE u64* words() const {
    return reinterpret_cast<u64*>(links_.words) + size_t{blockIdx.x} * links_.channel_words;
  }
  ROCSHMEM_INLINE unsigned long long* count(u32 step) const {
    return reinterpret_cast<unsigned long long*>(words() + step);
  }
  ROCSHMEM_INLINE u64* released(u32 pe) const { return words() + 2 + pe; }
  ROCSHMEM_INLINE u64* arrived(u64 message, u32 pe) const {
    return released(pe) + (1 + message % 2) * size();
  }
  ROCSHMEM_INLINE u32* terms_of(u64 message, u32 pe) const {
    return reinterpret_cast<u32*>(links_.terms) + (message % 2 * size() + pe) * TERMS;
  }
  ROCSHMEM_INLINE char* slot(u64 message) const {
    return reinterpret_cast<char*>(links_.slots) +
           (size_t{blockIdx.x} * 2 + message % 2) * links_.slot_bytes;
  }

  template <class IsReached>
  ROCSHMEM_INLINE void raise(u64* flag, u64 value, IsReached is_reached) const {
    for_each(size(), [&](u32 pe) {
      if (is_reached(pe)) p(team, flag, value, static_cast<int>(pe));
    });
  }

  // Only the first channel compares terms. The others may meanwhile read nonsense, so they check
  // every index that they receive.
  ROCSHMEM_INLINE bool agrees_with(u32 pe) const {
    const Terms theirs = *reinterpret_cast<const Terms*>(terms_of(received_, pe));
    const Terms own = terms();
    const char* cause = nullptr;
    u32 values[2] = {};
    const auto compare = [&](u32 Terms::* term, const char* text) {
      if (cause != nullptr || own.*term == theirs.*term) return;
      cause = text;
      values[0] = own.*term;
      values[1] = theirs.*term;
    };
    compare(&Terms::call, "it and rank {} make different calls on an expert exchange");
    compare(&Terms::hidden, "it and rank {} disagree on the hidden size: {} and {}");
    compare(&Terms::top_k, "it and rank {} disagree on top-k: {} and {}");
    compare(&Terms::experts, "it and rank {} disagree on the number of experts: {} and {}");
    compare(&Terms::most_tokens, "it and rank {} disagree on the most tokens of a rank: {} and {}");
    compare(&Terms::format, "it and rank {} disagree on the tokens' dtype or scales");
    compare(&Terms::blocks, "it and rank {} disagree on the multiprocessors to use: {} and {}");
    compare(&Terms::stamp, "it and rank {} give handles of different dispatches, so one is stale");
    if (cause != nullptr) fail_job(team, cause, pe, values[0], values[1]);
    return cause == nullptr;
  }

  const Links& links_;
  const Terms& terms_;
  u64 sent_ = 0;
  u64 received_ = 0;
  u32 stamp_ = 0;
};

}  // namespace rocshmem::experts
