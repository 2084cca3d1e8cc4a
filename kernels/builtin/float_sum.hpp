// Sums and averages of floats, halves and bfloat16s on a stream, over mapped members. Most programs
// make these, so they have arithmetic in line. Elements are added in the same order as in any other
// reduction.
#pragma once

#include "any_arithmetic.hpp"

namespace rocshmem::detail {

// The members whose loads are in flight together.
inline constexpr int MEMBER_BATCH = 4;

// Any of the three types, by branches that all threads take alike.
struct FloatArithmetic {
  using Sums = Arithmetic<Half>::Sums;

  abi::ElementType type;
  // Sum or Average.
  ReduceOp op;
  int members;

  ROCSHMEM_INLINE bool is_wide() const { return type == abi::ElementType::F32; }
  ROCSHMEM_INLINE bool is_half() const { return type == abi::ElementType::F16; }

  ROCSHMEM_INLINE Sums identity() const { return Arithmetic<Half>{ReduceOp::Sum}.identity(); }
  ROCSHMEM_INLINE void merge(Sums& sums, const Sums& more) const {
    Arithmetic<Half>{ReduceOp::Sum}.merge(sums, more);
  }
  ROCSHMEM_INLINE Sums widen(const Chunk& chunk) const {
    if (is_wide()) return typed<Sums>(untyped(chunk));
    if (is_half()) return Arithmetic<Half>{op}.widen(chunk);
    return bit_cast<Sums>(Arithmetic<BFloat16>{op}.widen(chunk));
  }
  ROCSHMEM_INLINE Chunk narrow(const Sums& sums, bool /*is_empty*/) const {
    if (is_wide())
      return Arithmetic<float>{op, members}.narrow(typed<Arithmetic<float>::Sums>(untyped(sums)),
                                                   false);
    if (is_half()) return Arithmetic<Half>{op, members}.narrow(sums, false);
    return Arithmetic<BFloat16>{op, members}.narrow(bit_cast<Arithmetic<BFloat16>::Sums>(sums),
                                                    false);
  }
};

// Calls `visit(i, pe)` for the members of the batch that starts with `first`.
template <class Ctx, class Visit>
ROCSHMEM_INLINE void for_batch(const Ctx& team, int first, Visit visit) {
  for (int i = 0; i < MEMBER_BATCH; ++i) {
    if (i == 0 || first + i < team.n_pes()) visit(i, first + i);
  }
}

// A spread sum over at most SMALL_TEAM members, of the kind All or Scatter.
template <class Ctx>
struct FloatSum : Reduce<Ctx, char, FloatArithmetic> {
  using Base = Reduce<Ctx, char, FloatArithmetic>;
  using Base::team;

  // What follows from the arguments alone.
  struct Places {
    // From this PE's heap to each member's. Past the last member it is 0, so that a batch's
    // loads need no branches, at each of which the compiler would wait for the one before.
    uint64_t distances[abi::SMALL_TEAM];
    typename Base::Slice slice;
  };
  static ROCSHMEM_INLINE Places& places_of_block() {
    __shared__ Places places;
    return places;
  }

  // It and then a block barrier precede `move`. It reads nothing that an earlier kernel writes.
  ROCSHMEM_INLINE void find_places() const {
    share_out<Block>(abi::SMALL_TEAM, [&](unsigned i) {
      const auto pe = static_cast<int>(i);
      places_of_block().distances[i] = pe < team.n_pes() ? heap_of(team, pe) - team.data.heap : 0;
      if (i == 0) places_of_block().slice = this->own_slice();
    });
  }

  template <class Group>
  ROCSHMEM_INLINE void move() const {
    switch (this->arithmetic.type) {
      case abi::ElementType::F16: return sum_slice<Group, Half>();
      case abi::ElementType::BF16: return sum_slice<Group, BFloat16>();
      default: return sum_slice<Group, float>();
    }
  }

  template <class Group, class T>
  ROCSHMEM_INLINE void sum_slice() const {
    const Arithmetic<T> arithmetic{ReduceOp::Sum};
    const uint64_t* distances = places_of_block().distances;
    const auto slice = places_of_block().slice;
    const auto in = [&](int pe) { return slice.from + distances[pe]; };
    const auto out = [&](int pe) { return slice.to + distances[pe]; };
    const int first_out = this->scatters() ? team.my_pe() : 0;
    const int end_out = this->scatters() ? team.my_pe() + 1 : team.n_pes();
    const auto sum_units = [&](auto unit, size_t begin, size_t end) {
      // With one place at a time, the additions would leave too few loads in flight.
      constexpr int PLACES = 2;
      const size_t step = size_t{Group::size()} * unit.size();
      ROCSHMEM_NO_UNROLL
      for (size_t at = begin + size_t{Group::rank()} * unit.size(); at < end; at += PLACES * step) {
        // Past the end, the second repeats the first.
        const size_t places[PLACES] = {at, at + step < end ? at + step : at};
        typename Arithmetic<T>::Sums sums[PLACES] = {arithmetic.identity(), arithmetic.identity()};
        ROCSHMEM_NO_UNROLL
        for (int first = 0; first < team.n_pes(); first += MEMBER_BATCH) {
          Chunk chunks[MEMBER_BATCH][PLACES];
          for (int i = 0; i < MEMBER_BATCH; ++i) {
            for (int j = 0; j < PLACES; ++j) chunks[i][j] = unit.load(in(first + i) + places[j]);
          }
          for_batch(team, first, [&](int i, int /*pe*/) {
            for (int j = 0; j < PLACES; ++j)
              arithmetic.merge(sums[j], arithmetic.widen(chunks[i][j]));
          });
        }
        for (int j = 0; j < PLACES && (j == 0 || places[j] != at); ++j) {
          const Chunk result =
              Arithmetic<T>{this->arithmetic.op, team.n_pes()}.narrow(sums[j], false);
          ROCSHMEM_NO_UNROLL
          for (int pe = first_out; pe < end_out; ++pe) unit.store(out(pe) + places[j], result);
        }
      }
    };
    const size_t in_chunks = slice.is_aligned() ? slice.length / sizeof(Chunk) * sizeof(Chunk) : 0;
    sum_units(WholeChunk{}, 0, in_chunks);
    sum_units(OneElement{sizeof(T)}, in_chunks, slice.length);
    vendor::finish_remote_stores();
  }
};

}  // namespace rocshmem::detail
