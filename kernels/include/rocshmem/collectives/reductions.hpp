// The plan of reductions and scans. Each element is combined in an order that depends on the sizes
// and the team alone, so every member and every run gets the same bits.
//
//   Small team, few packets   One round, in which every member receives and combines everything.
//   Small team, more packets  Two rounds: a reduce-scatter, and an all-gather of the results.
//   Large team, short data    A binomial tree to member 0, and a broadcast from there.
//   Several nodes             Within each node first, unless it is a scan: node_reductions.hpp.
//   Anything else             Between two barriers, each member combines one slice for all.
#pragma once

#include "arithmetic.hpp"
#include "node_reductions.hpp"
#include "plan.hpp"
#include "tree.hpp"
#include "units.hpp"

namespace rocshmem::detail {

using abi::Reduction;

// Visits those of a tile's rows, which are `step` bytes apart, that start within `bytes`.
template <int rows, class Visit>
ROCSHMEM_INLINE void for_rows(unsigned step, size_t bytes, Visit visit) {
  for (unsigned i = 0; i < rows; ++i) {
    if (i == 0 || size_t{i} * step < bytes) visit(i);
  }
}

// A nibble each, as abi::SIGNATURE_DETAIL_BITS describes.
template <class Type>
ROCSHMEM_INLINE uint32_t reduction_detail(Type type, ReduceOp op, Reduction kind) {
  return static_cast<uint32_t>(type) | static_cast<uint32_t>(op) << 4 |
         static_cast<uint32_t>(kind) << 8;
}

// The length of each of that many slices of `bytes`: whole cache lines, which keeps elements whole.
ROCSHMEM_INLINE size_t slice_bytes(size_t bytes, size_t slices) {
  constexpr size_t GRAIN = 128;
  // NOLINTNEXTLINE(clang-analyzer-core.DivideZero): a team has at least one member.
  return ((bytes - 1) / GRAIN / slices + 1) * GRAIN;
}

// `count` is the length of each member's result. T need only have the elements' alignment.
template <class Ctx, class T, class Arithmetic>
struct Reduce : Plan {
  static constexpr Operation operation = Operation::Reduce;
  // The C interface's wider types do not fill chunks.
  static constexpr bool HAS_STEPS =
      std::is_same_v<std::decay_t<decltype(Arithmetic::type)>, abi::ElementType>;
  const Ctx& team;
  T* dest;
  const T* source;
  size_t count;
  Arithmetic arithmetic;
  Reduction kind;

  ROCSHMEM_INLINE bool scatters() const { return kind == Reduction::Scatter; }
  ROCSHMEM_INLINE size_t source_count() const {
    return scatters() ? times_members(team, count) : count;
  }
  ROCSHMEM_INLINE const T* own_portion() const { return source + team.my_pe() * count; }
  ROCSHMEM_INLINE size_t bytes() const { return source_count() * sizeof(T); }
  ROCSHMEM_INLINE Signature signature() const {
    const uint32_t detail = reduction_detail(arithmetic.type, arithmetic.op, kind);
    const Layout layout{layout_offset(team.data, dest, scatters() ? 0 : count),
                        layout_offset(team.data, source, count)};
    return {operation, detail, count * sizeof(T), layout};
  }
  ROCSHMEM_INLINE bool admit() const {
    return admit_buffers(team, operation, dest, count, source, source_count(),
                         dest == source || (scatters() && dest == own_portion()));
  }

  template <class Group>
  ROCSHMEM_INLINE bool try_rounds(Session<Group, Ctx>& session) const {
    if (count == 0) return false;
    const int me = team.my_pe();
    const size_t bytes = count * sizeof(T);
    if (!is_small(team)) {
      if (kind != Reduction::All || bytes > TREE_BYTES) return false;
      session.enter_with_layout();
      tree_reduce_to_all(session, dest, source, count, arithmetic);
      return true;
    }

    // Past this many packets, two rounds that each carry one member's portion are faster than one.
    constexpr size_t ONE_ROUND = 512;
    // One packet always fits, and saying so lets a constant count fold the rest away.
    const bool in_portions =
        kind == Reduction::All && packets_for(bytes) > 1 && !fits_round(team, bytes, ONE_ROUND);
    size_t portion = count;
    if (in_portions) {
      if (bytes > size_t{abi::ROUND_PACKETS} * abi::PACKET_PAYLOAD) return false;
      const unsigned packets = (static_cast<unsigned>(packets_for(bytes)) - 1) / team.n_pes() + 1;
      portion = packets * (abi::PACKET_PAYLOAD / sizeof(T));
    }
    if (!fits_round(team, portion * sizeof(T))) return false;

    const int members = kind == Reduction::InclusiveScan   ? me + 1
                        : kind == Reduction::ExclusiveScan ? me
                                                           : team.n_pes();
    const auto portions =
        in_portions || scatters() ? divided(source, portion, source_count()) : whole(source, count);
    Round round(session, portions, EVERY_MEMBER, in_portions ? 2 : 1);
    // Two calls of `fold`, since one for both cases is slower in each.
    if (!in_portions) {
      round.fold(arithmetic, members, [&](unsigned index, uint64_t result) {
        Payload<T>::write(dest, count, index, result);
      });
      return true;
    }
    round.fold(arithmetic, team.n_pes(), [&](unsigned index, uint64_t result) {
      ROCSHMEM_NO_UNROLL
      for (int pe = 0; pe < team.n_pes(); ++pe) round.second().post(pe, index, result);
    });
    Group::sync();  // Idle threads' polls would slow the few that fold.
    round.second().gather(divided(dest, portion, count));
    return true;
  }

  struct Slice {
    char* to;
    const char* from;
    size_t length;

    ROCSHMEM_INLINE bool is_aligned() const {
      return (address_of(to) | address_of(from)) % sizeof(Chunk) == 0;
    }
  };

  // What this member combines for all. No other touches it, so a reduction works in place.
  ROCSHMEM_INLINE Slice own_slice() const {
    const size_t bytes = count * sizeof(T);
    const char* from = reinterpret_cast<const char*>(own_portion());
    // In place, member 0 still reads the source's first portion. So a reduce-scatter leaves its
    // result in the caller's own portion, and `tidy` moves it to the front.
    char* to = reinterpret_cast<char*>(dest == source ? const_cast<T*>(own_portion()) : dest);
    size_t length = bytes;
    if (!scatters()) {
      const size_t slice = slice_bytes(bytes, team.n_pes());
      const size_t start = smaller(slice * team.my_pe(), bytes);
      from = reinterpret_cast<const char*>(source) + start;
      to = reinterpret_cast<char*>(dest) + start;
      length = smaller(slice, bytes - start);
    }
    return {to, from, length};
  }

  // Straight from all members' sources into all their destinations.
  template <class Group>
  ROCSHMEM_INLINE void move() const {
    const Slice slice = own_slice();
    if constexpr (Ctx::has_network && !std::is_same_v<Group, Grid>) {
      // Apart, only a team that is not all mapped has the network's form.
      if (is_apart<Ctx> || !is_mapped(team))
        return fold_staged<Group>(slice.to, slice.from, slice.length);
    }
    fold<Group>(
        slice.length, slice.is_aligned(), [&](int pe) { return on_peer(team, slice.from, pe); },
        [&](int pe) { return on_peer(team, slice.to, pe); });
  }

  template <class Group>
  ROCSHMEM_INLINE void tidy() const {
    constexpr int DEPTH = 1;
    if (scatters() && dest == source && team.my_pe() != 0)
      copy<Group, Inbound, DEPTH>(dest, own_portion(), count);
  }

  ROCSHMEM_INLINE bool goes_by_nodes() const {
    return !is_mapped(team) && (kind == Reduction::All || scatters()) &&
           Nodes(team.data).layout().row_bytes != 0;
  }

  template <class Group>
  ROCSHMEM_INLINE bool step(uint32_t index) const {
    // As in `own_slice`, a reduce-scatter in place leaves its result in the caller's own portion.
    T* to = scatters() && dest == source ? const_cast<T*>(own_portion()) : dest;
    NodeReduction<Group, Ctx, Arithmetic> reduction{team,
                                                    arithmetic,
                                                    reinterpret_cast<char*>(to),
                                                    reinterpret_cast<const char*>(source),
                                                    count * sizeof(T),
                                                    scatters()};
    // In line, what follows from these would be kept across the barriers, on the stack.
    if constexpr (!is_apart<Ctx>) forget(reduction.dest, reduction.source, reduction.bytes);
    return reduction.run(index);
  }

  // `move` for a team that is not all mapped. It fetches the slice into the staging bytes, a row
  // for each member, combines it there, and puts the results.
  template <class Group>
  ROCSHMEM_INLINE void fold_staged(char* to, const char* from, size_t length) const {
    const unsigned chunks = abi::STAGING_BYTES / unsigned{sizeof(Chunk)} / team.n_pes();
    const unsigned row_bytes = (chunks == 0 ? 1 : chunks) * sizeof(Chunk);
    const auto row = [&](int pe) {
      const unsigned offset = pe * row_bytes;
      return staging(team) + offset;
    };
    for (const char* const end = from + length; from < end; from += row_bytes, to += row_bytes) {
      const auto bytes = static_cast<unsigned>(smaller<size_t>(row_bytes, end - from));
      for_each_member(team, [&](int pe) { start_get<Group>(team, row(pe), from, bytes, pe); });
      complete<Group>(team);
      sync_stores<Group>();
      // A row is whole chunks, and what lies past `bytes` goes nowhere.
      fold_units<Group, 1>(WholeChunk{}, 0, bytes, row, row);
      sync_stores<Group>();
      for_each_member(team, [&](int pe) {
        if (!scatters() || pe == team.my_pe()) start_put<Group>(team, to, row(pe), bytes, pe);
      });
      complete<Group>(team);
      Group::sync();  // The rows are free again.
    }
  }

  // `in(pe)` and `out(pe)` are where a member's `length` bytes are read and written.
  template <class Group, class In, class Out>
  ROCSHMEM_INLINE void fold(size_t length, bool is_aligned, In in, Out out) const {
    // The chunks that a thread combines at once: as many as the registers hold.
    constexpr int SUMS = SUM_REGISTERS<Arithmetic>;
    constexpr int BATCH = SUMS > 8 ? 1 : is_apart<Ctx> || SUMS > 4 ? 2 : 3;
    const size_t in_chunks = is_aligned ? length / sizeof(Chunk) * sizeof(Chunk) : 0;
    fold_units<Group, BATCH>(WholeChunk{}, 0, in_chunks, in, out);
    fold_units<Group, 1>(OneElement{arithmetic.element_size()}, in_chunks, length, in, out);
    vendor::finish_remote_stores();
  }

  // A thread takes `batch` units at once, one from each row of a tile. Their loads share the lookup
  // of the member, and are in flight together.
  template <class Group, int batch, class Unit, class In, class Out>
  ROCSHMEM_INLINE void fold_units(Unit unit, size_t begin, size_t end, In in, Out out) const {
    const bool is_scan = kind == Reduction::InclusiveScan || kind == Reduction::ExclusiveScan;
    constexpr unsigned ROW = 8;
    const unsigned step = ROW * unit.size();
    ROCSHMEM_NO_UNROLL
    for (size_t item = Group::rank();; item += Group::size()) {
      // A tile is `batch` rows of ROW units. This is the item's column in its tile's first row.
      const size_t at = begin + (item / ROW * ROW * batch + item % ROW) * unit.size();
      if (at >= end) break;
      decltype(arithmetic.identity()) sums[batch];
      for (auto& sum : sums) sum = arithmetic.identity();
      ROCSHMEM_NO_UNROLL
      for (int pe = 0; pe < team.n_pes(); ++pe) {
        Chunk chunks[batch] = {};
        const char* from = in(pe) + at;
        for_rows<batch>(step, end - at,
                        [&](unsigned i) { chunks[i] = unit.load(from + size_t{i} * step); });
        for (unsigned i = 0; i < batch; ++i) {
          const auto before = sums[i];
          arithmetic.merge(sums[i], arithmetic.widen(chunks[i]));
          const bool is_exclusive = kind == Reduction::ExclusiveScan;
          if (is_scan)
            chunks[i] = arithmetic.narrow(is_exclusive ? before : sums[i], is_exclusive && pe == 0);
        }
        if (is_scan)
          for_rows<batch>(step, end - at, [&](unsigned i) {
            unit.store(out(pe) + at + size_t{i} * step, chunks[i]);
          });
      }
      if (is_scan) continue;
      Chunk results[batch];
      for (unsigned i = 0; i < batch; ++i) results[i] = arithmetic.narrow(sums[i], false);
      const int last = scatters() ? team.my_pe() + 1 : team.n_pes();
      ROCSHMEM_NO_UNROLL
      for (int pe = scatters() ? team.my_pe() : 0; pe < last; ++pe) {
        char* to = out(pe) + at;
        for_rows<batch>(step, end - at,
                        [&](unsigned i) { unit.store(to + size_t{i} * step, results[i]); });
      }
    }
  }
};

}  // namespace rocshmem::detail
