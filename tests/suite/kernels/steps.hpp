// Plays a list of collectives back to back, all in the same memory.
#pragma once

#include "common.hpp"

// As in cases.rs.
enum class Kind : uint64_t {
  Barrier,
  Broadcast,
  Fcollect,
  Collect,
  Alltoall,
  Alltoalls,
  Alltoallv,
  Reduce,
  ReduceScatter,
  InclusiveScan,
  ExclusiveScan,
};
inline constexpr ptrdiff_t DEST_STRIDE = 2;
inline constexpr ptrdiff_t SOURCE_STRIDE = 3;

// As in stage.rs.
struct Step {
  Kind kind;
  uint64_t first_word;
  uint64_t words;
  uint64_t dest;
  uint64_t source;
  uint64_t count;
  uint64_t capacity;
  uint64_t root;
  uint64_t first_portion;
  uint64_t is_late;
  uint64_t repeats;
  uint64_t outcome;
  size_t total;
};

#define STEP_PARAMETERS                                                                        \
  TEST_PARAMETERS, const Team<> team, [[maybe_unused]] Scope scope, Step *steps, size_t count, \
      uint64_t *arena, uint64_t *images, [[maybe_unused]] const Portion *portions

ROCSHMEM_INLINE void dawdle() {
  constexpr uint32_t BEATS = 16;
  constexpr uint32_t POLLS_WORTH_A_YIELD = 256;
  for (const uint32_t start = detail::beats(); detail::beats() - start < BEATS;)
    vendor::relax(POLLS_WORTH_A_YIELD);
}

// Each step's image is copied into the arena just before `call`, and back just after it.
template <class Group, class T, class Call>
ROCSHMEM_INLINE void play(Verdict* verdict, Step* steps, size_t count, uint64_t* arena,
                          uint64_t* images, Call call) {
  T* elements = reinterpret_cast<T*>(arena);
  ROCSHMEM_NO_UNROLL
  for (Step* step = steps; step != steps + count; ++step) {
    uint64_t* image = images + step->first_word;
    if (step->is_late != 0 && Group::rank() == 0) dawdle();
    Group::sync();
    for (size_t i = Group::rank(); i < step->words; i += Group::size()) arena[i] = image[i];
    Status status{};
    size_t total = 0;
    ROCSHMEM_NO_UNROLL
    for (uint64_t repeat = 0; status && repeat < step->repeats; ++repeat)
      status = call(*step, elements + step->dest, elements + step->source, &total);
    for (size_t i = Group::rank(); i < step->words; i += Group::size()) image[i] = arena[i];
    const auto outcome = static_cast<uint64_t>(status.outcome);
    CHECK_EQUAL(Group::first(outcome), outcome);
    if (Group::rank() == Group::size() - 1) {
      step->outcome = outcome;
      step->total = total;
    }
  }
}
