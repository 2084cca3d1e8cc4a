// A stream's collective whose buffers are outside the heap, where no peer reaches them. It is one
// kernel, which passes the data through staging memory in the members' heaps.
//
//   1. Block 0 claims one of the PE's staging areas, publishes which, and runs a barrier. If some
//      member has found none free, all use their team slots' few staging bytes, and so no team ever
//      waits for another.
//   2. The data are cut into stripes, which blocks take in order. A stripe waits only for the same
//      stripe of the other members, so one resident block on each is enough.
//   3. The last block to find no stripe left frees the area, and ends the call.
//
// A stripe is a series of exchanges. In each, a member puts a row into every member's staging
// memory, raises its flag there, and waits for theirs. Exchanges alternate between two sets of
// rows: a member that has all flags of one knows that none still reads the rows of the one before.
#pragma once

#include "float_sum.hpp"
#include "spread.hpp"

namespace rocshmem::detail {

// A buffer as a portion of `bytes` for each member, `stride` apart and cut off at `total`. If a
// member is named, it alone has one.
struct PlainPortions {
  char* start;
  size_t bytes;
  size_t stride;
  size_t total;
  int only = EVERY_MEMBER;

  // How much of `pe`'s portion lies in the `most` bytes from `at` on.
  ROCSHMEM_INLINE unsigned length(int pe, size_t at, unsigned most) const {
    if (only != EVERY_MEMBER && only != pe) return 0;
    const size_t end = smaller(bytes, total - smaller(total, pe * stride));
    return static_cast<unsigned>(smaller<size_t>(most, end - smaller(end, at)));
  }
  ROCSHMEM_INLINE char* address(int pe, size_t at) const { return start + pe * stride + at; }
};

// How staging memory is divided: a flag for each stripe and member, and then the stripes' rows.
struct Stripes {
  unsigned count;
  unsigned row_bytes;

  static constexpr unsigned LINE = 128;

  ROCSHMEM_INLINE Stripes(unsigned staging_bytes, unsigned most, unsigned members) {
    constexpr unsigned USEFUL_ROWS = 4096;
    const unsigned fitting = smaller(most, staging_bytes / USEFUL_ROWS / members);
    count = fitting == 0 ? 1 : fitting;
    const unsigned room = (staging_bytes - flag_bytes(members)) / (2 * count * members);
    row_bytes = room - room % (room < LINE ? unsigned{sizeof(Chunk)} : LINE);
  }

  ROCSHMEM_INLINE unsigned flag_bytes(unsigned members) const {
    return (count * members * unsigned{sizeof(uint64_t)} + LINE - 1) / LINE * LINE;
  }
};

struct StagedCall {
  const Team<>& team;
  Signature signature;
  PlainPortions sent;
  PlainPortions received;
  // This PE's staging areas.
  char* areas;
  // It is the same on all members.
  unsigned most_stripes;
  AnyArithmetic arithmetic;
  Reduction kind;
};

// One block's work on one stripe.
class Stripe {
 public:
  // `claims` has what each member has published, or is null if the team slots are in use.
  ROCSHMEM_INLINE Stripe(const StagedCall& call, Session<Block, Team<>>& session,
                         const uint8_t* claims, Stripes stripes, unsigned index)
      : call_(call), session_(session), claims_(claims), stripes_(stripes), index_(index) {}

  ROCSHMEM_INLINE void run() {
    const size_t width = slice_bytes(call_.sent.bytes, stripes_.count);
    const size_t end = smaller(call_.sent.bytes, (index_ + 1) * width);
    const bool reduces = call_.signature.operation == Operation::Reduce;
    ROCSHMEM_NO_UNROLL
    for (size_t at = index_ * width; at < end; at += stripes_.row_bytes) {
      const auto most = static_cast<unsigned>(smaller<size_t>(stripes_.row_bytes, end - at));
      send(at, most);
      if (!exchange()) return;
      if (reduces && !reduce(call_.sent.length(me(), at, most))) return;
      receive(at, most);
    }
  }

 private:
  ROCSHMEM_INLINE int me() const { return call_.team.my_pe(); }
  ROCSHMEM_INLINE unsigned members() const { return call_.team.n_pes(); }

  // This PE's copy of the staging memory that `pe` uses.
  ROCSHMEM_INLINE char* staging_of(int pe) const {
    return claims_ == nullptr ? staging(call_.team)
                              : call_.areas + size_t{claims_[pe] - 1U} * abi::STAGING_AREA_BYTES;
  }
  ROCSHMEM_INLINE uint64_t* flag(int owner, int sender) const {
    return reinterpret_cast<uint64_t*>(staging_of(owner)) + (index_ * members() + sender);
  }
  ROCSHMEM_INLINE char* row(int owner, uint64_t exchange, int sender) const {
    const unsigned set = 2 * index_ + static_cast<unsigned>(exchange % 2);
    return staging_of(owner) +
           (stripes_.flag_bytes(members()) + (set * members() + sender) * stripes_.row_bytes);
  }

  // Shares out the first `most` bytes of each member's row among the waves, so that all rows are on
  // their way together. A row for the network stays whole.
  template <class Visit>
  ROCSHMEM_INLINE void for_parts(unsigned most, Visit visit) const {
    const unsigned waves = (Block::size() + Wave::width() - 1) / Wave::width();
    const unsigned parts = is_mapped(call_.team) && waves > members() ? waves / members() : 1;
    const unsigned part_bytes = ((most - 1) / Stripes::LINE / parts + 1) * Stripes::LINE;
    ROCSHMEM_NO_UNROLL
    for (unsigned i = Wave::index(); i < parts * members(); i += waves) {
      const unsigned start = smaller(i % parts * part_bytes, most);
      visit(static_cast<int>((me() + 1 + i / parts) % members()), start,
            smaller(part_bytes, most - start));
    }
  }

  ROCSHMEM_INLINE void send(size_t at, unsigned most) const {
    for_parts(most, [&](int pe, unsigned start, unsigned bytes) {
      bytes = call_.sent.length(pe, at + start, bytes);
      if (bytes == 0) return;
      start_put<Wave>(call_.team, row(pe, exchanges_ + 1, me()) + start,
                      call_.sent.address(pe, at + start), bytes, pe);
    });
  }

  ROCSHMEM_INLINE void receive(size_t at, unsigned most) const {
    for_parts(most, [&](int pe, unsigned start, unsigned bytes) {
      copy<Wave, Inbound, MODEST_COPY_DEPTH>(call_.received.address(pe, at + start),
                                             row(me(), exchanges_, pe) + start,
                                             call_.received.length(pe, at + start, bytes));
    });
  }

  // Ends an exchange. False if the job has failed.
  ROCSHMEM_INLINE bool exchange() {
    const Team<>& team = call_.team;
    ++exchanges_;
    complete<Block>(team);
    sync_stores<Block>();
    // Release: the block's rows, and its reading of the last exchange's, precede the flags.
    if (Block::rank() < members()) vendor::fence_acq_rel();
    const auto first = static_cast<int>(Block::rank());
    const auto step = static_cast<int>(Block::size());
    ROCSHMEM_NO_UNROLL
    for (int pe = first; pe < team.n_pes(); pe += step)
      put_word(team, flag(pe, me()), exchanges_, pe);
    bool is_sound = true;
    ROCSHMEM_NO_UNROLL
    for (int pe = first; pe < team.n_pes() && is_sound; pe += step) {
      // Acquire: pairs with that fence on `pe`.
      is_sound = session_.await([&] { return vendor::load_acquire(flag(me(), pe)) >= exchanges_; },
                                [&] { return pe; });
      acquire_from_nic(team);
    }
    return !Block::any(!is_sound);
  }

  // Leaves this member's result in its own row. In a reduction to all, one more exchange leaves
  // each member's in that one's row. False if the job has failed.
  ROCSHMEM_INLINE bool reduce(unsigned bytes) {
    const AnyArithmetic& any = call_.arithmetic;
    if ((any.op == ReduceOp::Sum || any.op == ReduceOp::Average) &&
        (any.is_narrow_float() || any.type == abi::ElementType::F32)) {
      fold(FloatArithmetic{any.type, any.op, any.members}, bytes);
    } else {
      fold(any, bytes);
    }
    sync_stores<Block>();
    if (call_.kind != Reduction::All) return true;
    if (bytes != 0 && !is_mapped(call_.team)) {
      for_parts(bytes, [&](int pe, unsigned /*start*/, unsigned /*bytes*/) {
        if (is_mapped(call_.team, pe)) return;
        start_put<Wave>(call_.team, row(pe, exchanges_ + 1, me()), row(me(), exchanges_ + 1, me()),
                        bytes, pe);
      });
    }
    return exchange();
  }

  // Combines rows in the members' order. A row is whole chunks, and what lies past `bytes` goes
  // nowhere.
  template <class Arithmetic>
  ROCSHMEM_INLINE void fold(const Arithmetic& arithmetic, unsigned bytes) const {
    const Team<>& team = call_.team;
    const int operands = call_.kind == Reduction::InclusiveScan   ? me() + 1
                         : call_.kind == Reduction::ExclusiveScan ? me()
                                                                  : team.n_pes();
    const char* rows = row(me(), exchanges_, 0);
    constexpr unsigned CHUNK = sizeof(Chunk);
    ROCSHMEM_NO_UNROLL
    for (unsigned at = Block::rank() * CHUNK; at < bytes; at += Block::size() * CHUNK) {
      auto sums = arithmetic.identity();
      ROCSHMEM_NO_UNROLL
      for (int first = 0; first < operands; first += MEMBER_BATCH) {
        Chunk chunks[MEMBER_BATCH];
        for (int i = 0; i < MEMBER_BATCH; ++i) {
          const unsigned pe = smaller(first + i, operands - 1);
          chunks[i] = WholeChunk{}.load(rows + (pe * stripes_.row_bytes + at));
        }
        for (int i = 0; i < MEMBER_BATCH; ++i) {
          if (first + i < operands) arithmetic.merge(sums, arithmetic.widen(chunks[i]));
        }
      }
      const Chunk result = operands == 0
                               ? call_.arithmetic.narrow(call_.arithmetic.identity(), true)
                               : arithmetic.narrow(sums, false);
      if (call_.kind != Reduction::All) {
        WholeChunk{}.store(row(me(), exchanges_, me()) + at, result);
        continue;
      }
      for_each_member(team, [&](int pe) {
        if (is_mapped(team, pe))
          WholeChunk{}.store(on_peer(team, row(pe, exchanges_ + 1, me()) + at, pe), result);
      });
    }
  }

  const StagedCall& call_;
  Session<Block, Team<>>& session_;
  const uint8_t* claims_;
  const Stripes stripes_;
  const unsigned index_;
  uint64_t exchanges_ = 0;
};

ROCSHMEM_INLINE Stripes stripes_of(const StagedCall& call, bool has_area) {
  return {has_area ? abi::STAGING_AREA_BYTES : abi::STAGING_BYTES, call.most_stripes,
          static_cast<unsigned>(call.team.n_pes())};
}

// Block 0's part before the barrier. It publishes its area's number plus 1, or 0 for none.
ROCSHMEM_INLINE void claim_staging(const StagedCall& call, uint32_t* published) {
  uint64_t claim = 0;
  if (Block::rank() == 0) {
    uint32_t* taken = state_of(call.team.data)->staging_taken;
    ROCSHMEM_NO_UNROLL
    for (unsigned area = 0; area < abi::STAGING_AREAS && claim == 0; ++area) {
      if (vendor::update_among_blocks<AtomicOp::Swap>(taken + area, 1U) == 0) claim = area + 1;
    }
    vendor::fence_among_blocks();  // Acquire: pairs with the release in `run_staged`.
    vendor::store(published, static_cast<uint32_t>(claim));
  }
  claim = Block::first(claim);
  const auto lower_flags = [&](char* memory, bool is_area) {
    const unsigned flags = stripes_of(call, is_area).count * call.team.n_pes();
    share_out<Block>(flags, [&](unsigned i) {
      vendor::store(reinterpret_cast<uint64_t*>(memory) + i, uint64_t{0});
    });
  };
  lower_flags(staging(call.team), false);
  if (claim != 0) lower_flags(call.areas + (claim - 1) * abi::STAGING_AREA_BYTES, true);
}

// Reads what the members have published, and says whether each has an area.
ROCSHMEM_INLINE bool read_claims(const Team<>& team, const uint32_t* published, uint8_t* claims) {
  bool lacks_area = false;
  share_out<Block>(team.n_pes(), [&](unsigned pe) {
    claims[pe] = get_word(team, published, static_cast<int>(pe));
    // In a failed job, a get may give anything.
    lacks_area = lacks_area || claims[pe] - 1U >= abi::STAGING_AREAS;
  });
  return !Block::any(lacks_area);
}

// Runs a staged call, whose buffers are not empty.
ROCSHMEM_INLINE void run_staged(const StagedCall& call) {
  __shared__ uint8_t claims[abi::MOST_STAGED_MEMBERS];
  const Team<>& team = call.team;
  Session<Block, Team<>> session(team, call.signature);
  if (!session.is_live()) {
    if (blockIdx.x == 0) session.finish();
    return;
  }
  abi::SyncWords* words = sync_words(team);
  // A member may start its next call before a late block of this one has read the word.
  uint32_t* published = words->staging_claims + session.barriers() % 2;
  if (blockIdx.x == 0) claim_staging(call, published);
  const bool may_move = pass_first_barrier(session, call.sent.total);
  // `finished` after this block's add. Its low half counts the tries for a stripe, of which each
  // block that has not given up fails in one.
  uint32_t counted = 0;
  bool has_areas = false;
  ROCSHMEM_NO_UNROLL
  for (bool is_first = true;; is_first = false) {
    Block::sync();
    if (Block::rank() == 0) {
      if (!is_first) vendor::fence_among_blocks();  // Release: the block is done with its rows.
      const uint32_t step = may_move ? 1 : GAVE_UP;
      counted = vendor::update_among_blocks<AtomicOp::Add>(&words->finished, step) + step;
    }
    if (is_first && may_move) has_areas = read_claims(team, published, claims);
    counted = static_cast<uint32_t>(Block::first(counted));
    const uint32_t index = counted % GAVE_UP - 1;
    if (!may_move || index >= call.most_stripes) break;
    const Stripes stripes = stripes_of(call, has_areas);
    if (index < stripes.count)
      Stripe(call, session, has_areas ? claims : nullptr, stripes, index).run();
  }
  if (counted % GAVE_UP + counted / GAVE_UP != call.most_stripes + gridDim.x) return;
  if (Block::rank() == 0) {
    // Acquire and release: every block is done with the area before its next user starts.
    vendor::fence_among_blocks();
    vendor::store(&words->finished, 0U);
    const uint32_t claim = vendor::load(published);
    if (claim != 0) vendor::store(state_of(team.data)->staging_taken + (claim - 1), 0U);
  }
  session.finish();
}

}  // namespace rocshmem::detail
