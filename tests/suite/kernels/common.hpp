// What the suite's kernels share with each other and with the harness.
#pragma once

#include <rocshmem/device.hpp>

using namespace rocshmem;

struct Verdict {
  uint64_t line;
  uint64_t found;
  uint64_t expected;
};

// The harness passes these before a test's own arguments.
#define TEST_PARAMETERS [[maybe_unused]] const Context<> ctx, [[maybe_unused]] Verdict *verdict

// The first failure wins. The kernel goes on, so that its peers are not left waiting.
ROCSHMEM_INLINE void check_equal(Verdict* verdict, uint64_t line, uint64_t found,
                                 uint64_t expected) {
  if (found == expected || vendor::compare_swap(&verdict->line, uint64_t{0}, line) != 0) return;
  verdict->found = found;
  verdict->expected = expected;
}
#define CHECK_EQUAL(found, expected) check_equal(verdict, __LINE__, found, expected)
#define CHECK(condition) CHECK_EQUAL(static_cast<bool>(condition), true)

ROCSHMEM_INLINE uint64_t stamp(uint64_t source, uint64_t target, uint64_t round, uint64_t index) {
  return (source + 1) << 56 | target << 48 | round << 24 | index;
}

// The PE that is `steps` further round the ring. `steps` is at least -2.
ROCSHMEM_INLINE int ring(const Context<>& ctx, int steps) {
  return (ctx.my_pe() + 2 * ctx.n_pes() + steps) % ctx.n_pes();
}

// For a macro whose argument is a type.
template <class T>
using Pointer = T*;

enum class Scope : uint32_t { Thread, Wave, Block };

// Calls `function<Group>(...)` with the group that `scope` names.
#define AT_SCOPE(scope, function, ...)                        \
  switch (scope) {                                            \
    case Scope::Thread: function<Thread>(__VA_ARGS__); break; \
    case Scope::Wave: function<Wave>(__VA_ARGS__); break;     \
    case Scope::Block: function<Block>(__VA_ARGS__); break;   \
  }

// A group's place among those of its block, and of a one-dimensional grid.
template <class Group>
struct Place {
  static ROCSHMEM_INLINE unsigned width() {
    return std::is_same_v<Group, Wave> ? Wave::width() : Group::size();
  }
  static ROCSHMEM_INLINE unsigned in_block() { return Block::rank() / width(); }
  static ROCSHMEM_INLINE unsigned per_block() { return (Block::size() + width() - 1) / width(); }
  static ROCSHMEM_INLINE unsigned in_grid() { return blockIdx.x * per_block() + in_block(); }
  static ROCSHMEM_INLINE unsigned per_grid() { return gridDim.x * per_block(); }
};

// Pulls a word into the caller's cache, where it goes stale unless something acquires. No test
// stores the value that is compared, but the compiler cannot know that.
ROCSHMEM_INLINE void cache(Verdict* verdict, const uint64_t* word) { CHECK(*word != UINT64_MAX); }
