// NVSHMEM's routines in each of their forms. The argument is the number of PEs on a host.
#include "cpu_as_gpu.hpp"
// These must come second.
#include <algorithm>
#include <rocshmem/nvshmem.hpp>

#include "check.h"

constexpr size_t COUNT = 600;
constexpr rocshmem_compat::Stream STREAM = nullptr;

static int me, n_pes, next, previous;
static int *sent, *received;
static uint64_t* signals;

// Gives each form of a routine fresh buffers, and then checks what `is_right` says of each element.
template <class Call, class Check>
static void step(Call call, Check is_right) {
  static int round = 0;
  ++round;
  for (size_t i = 0; i < COUNT * n_pes; ++i) sent[i] = datum(me, round, i), received[i] = -1;
  nvshmemx_barrier_all_on_stream(STREAM);
  play_a_block();
  call();
  nvshmem_quiet();
  nvshmemx_sync_all_on_stream(STREAM);
  const auto from = [](int pe, size_t i) { return static_cast<int>(datum(pe, round, i)); };
  for (size_t i = 0; i < COUNT * n_pes; ++i) CHECK(received[i] == is_right(from, i));
  nvshmemx_team_sync_on_stream(NVSHMEM_TEAM_WORLD, STREAM);
}

#define EACH_FORM(stem, arguments, expected)                                                  \
  {                                                                                           \
    const auto is_right = [&]([[maybe_unused]] auto from, [[maybe_unused]] size_t i) -> int { \
      return expected;                                                                        \
    };                                                                                        \
    step([&] { nvshmem_##stem(ROCSHMEM_UNPACK arguments); }, is_right);                       \
    step([&] { nvshmemx_##stem##_warp(ROCSHMEM_UNPACK arguments); }, is_right);               \
    step([&] { nvshmemx_##stem##_block(ROCSHMEM_UNPACK arguments); }, is_right);              \
    step([&] { nvshmemx_##stem##_on_stream(ROCSHMEM_UNPACK arguments, STREAM); }, is_right);  \
  }

static void transfers() {
  EACH_FORM(int_put, (received, sent, COUNT, next), i < COUNT ? from(previous, i) : -1)
  EACH_FORM(putmem_nbi, (received, sent, 8, next), i < 2 ? from(previous, i) : -1)
  EACH_FORM(get128, (received, sent, 3, next), i < 12 ? from(next, i) : -1)
  EACH_FORM(int_get_nbi, (received, sent, COUNT, next), i < COUNT ? from(next, i) : -1)
  EACH_FORM(int_iput, (received, sent, 2, 3, 5, next),
            i < 10 && i % 2 == 0 ? from(previous, i / 2 * 3) : -1)
  EACH_FORM(iget64, (received, sent, 2, 1, 5, next),
            i < 20 && i % 4 < 2 ? from(next, i / 4 * 2 + i % 2) : -1)
  EACH_FORM(put32_signal, (received, sent, 7, signals, 2, NVSHMEM_SIGNAL_ADD, next),
            i < 7 ? from(previous, i) : -1)
  CHECK(nvshmem_signal_fetch(signals) == 8);
  EACH_FORM(int_put, (received, received, COUNT, me), -1)
  EACH_FORM(int_put_signal, (received, received, 3, signals, 1, NVSHMEM_SIGNAL_ADD, me), -1)
  CHECK(nvshmem_signal_fetch(signals) == 12);
}

static void collectives() {
  const nvshmem_team_t world = NVSHMEM_TEAM_WORLD;
  const auto last = n_pes - 1;
  EACH_FORM(int_broadcast, (world, received, sent, 9, last), i < 9 ? from(last, i) : -1)
  EACH_FORM(fcollectmem, (world, received, sent, 4 * COUNT), from(i / COUNT, i % COUNT))
  EACH_FORM(int_alltoall, (world, received, sent, COUNT), from(i / COUNT, me * COUNT + i % COUNT))
  const auto most = [](auto from, size_t i) {
    int found = from(0, i);
    for (int pe = 1; pe < n_pes; ++pe) found = std::max(found, from(pe, i));
    return found;
  };
  EACH_FORM(int_max_reduce, (world, received, sent, 5), i < 5 ? most(from, i) : -1)
  EACH_FORM(int32_max_reducescatter, (world, received, sent, 5),
            i < 5 ? most(from, me * 5 + i) : -1)
}

// Memory outside the heap is the local side, and for the caller's own PE the remote side too.
static void plain_memory() {
  static int plain[2 * COUNT];
  EACH_FORM(int_put, (received, (std::copy_n(sent, COUNT, plain), plain), COUNT, next),
            i < COUNT ? from(previous, i) : -1)
  const auto via_plain = [](auto copy) {
    step([&] { copy(), std::copy_n(plain + COUNT, COUNT, received); },
         [](auto from, size_t i) { return i < COUNT ? from(me, i) : -1; });
  };
  via_plain([] { nvshmem_int_put(plain + COUNT, sent, COUNT, me); });
  via_plain([] { nvshmemx_int_put_nbi_block(plain + COUNT, sent, COUNT, me); });
  via_plain([] {
    nvshmemx_int_put_on_stream(plain, sent, COUNT, me, STREAM);
    nvshmemx_int_get_on_stream(plain + COUNT, plain, COUNT, me, STREAM);
  });
  play_a_block();
  nvshmem_int_p(plain, 5, me);
  CHECK(plain[0] == 5 && nvshmem_int_g(plain, me) == 5);
}

static void words() {
  auto* numbers = static_cast<short*>(nvshmem_calloc(3, sizeof(short)));
  CHECK(reinterpret_cast<uintptr_t>(numbers) % 256 == 0);
  const short wanted[3] = {-2, 1, 7};
  size_t indices[3];
  nvshmemx_short_p_on_stream(numbers, -2, next, STREAM);
  nvshmemx_short_wait_until_on_stream(numbers, NVSHMEM_CMP_LT, 0, STREAM);
  CHECK(nvshmemx_short_g_on_stream(numbers, me, STREAM) == -2);
  nvshmemx_signal_op_on_stream(signals + 1, 4, NVSHMEM_SIGNAL_SET, next, STREAM);
  nvshmemx_signal_wait_until_on_stream(signals + 1, NVSHMEM_CMP_GE, 4, STREAM);
  nvshmemx_quiet_on_stream(STREAM);
  play_a_block();
  nvshmem_short_p(numbers + 2, 7, next);
  nvshmem_short_wait_until(numbers + 2, NVSHMEM_CMP_EQ, 7);
  CHECK(nvshmem_short_test_all_vector(numbers, 3, nullptr, NVSHMEM_CMP_EQ, wanted) == 0);
  CHECK(nvshmem_short_test_any(numbers, 3, nullptr, NVSHMEM_CMP_GT, 7) == SIZE_MAX);
  CHECK(nvshmem_short_test_some_vector(numbers, 3, indices, nullptr, NVSHMEM_CMP_EQ, wanted) == 2 &&
        indices[1] == 2);
  nvshmemx_signal_op(signals + 1, 1, NVSHMEM_SIGNAL_ADD, next);
  CHECK(nvshmem_uint64_atomic_fetch_add(signals + 2, 3, next) == 0);
  nvshmem_fence();
  play_a_block();
  CHECK(nvshmem_signal_wait_until(signals + 1, NVSHMEM_CMP_GT, 4) == 5);
  nvshmem_uint64_wait_until_all(signals + 1, 2, nullptr, NVSHMEM_CMP_GE, 3);
}

static void teams(int on_host) {
  const nvshmem_team_config_t config{3};
  nvshmem_team_config_t found = NVSHMEM_TEAM_CONFIG_INITIALIZER;
  nvshmem_team_t odd = NVSHMEM_TEAM_WORLD;
  CHECK(nvshmem_team_split_strided(NVSHMEM_TEAM_WORLD, 1, 2, n_pes / 2, &config,
                                   NVSHMEM_TEAM_NUM_CONTEXTS, &odd) == 0);
  CHECK(nvshmem_team_my_pe(odd) == (me % 2 == 1 ? me / 2 : -1) &&
        (odd == NVSHMEM_TEAM_INVALID) == (me % 2 == 0));
  nvshmem_team_get_config(odd, &found);
  CHECK(found.num_contexts == me % 2 * 3);
  nvshmem_team_destroy(odd);
  play_a_block();
  CHECK(nvshmem_team_translate_pe(NVSHMEMX_TEAM_NODE, 0, NVSHMEM_TEAM_WORLD) == me - me % on_host);
  CHECK(nvshmem_team_my_pe(NVSHMEMX_TEAM_SAME_MYPE_NODE) == me / on_host);
  CHECK(nvshmem_barrier(NVSHMEMX_TEAM_NODE) == 0 &&
        nvshmemx_mc_ptr(NVSHMEM_TEAM_WORLD, sent) == nullptr);
}

int main(int argc, char** argv) {
  CHECK(argc == 2 && nvshmemx_init_status() == NVSHMEM_STATUS_NOT_INITIALIZED);
  nvshmem_init();
  signals = static_cast<uint64_t*>(nvshmem_calloc(3, sizeof(uint64_t)));
  CHECK(nvshmemx_cumodule_init(&rocshmem_module_context) == 0);
  me = nvshmem_my_pe(), n_pes = nvshmem_n_pes();
  next = (me + 1) % n_pes, previous = (me + n_pes - 1) % n_pes;
  sent = static_cast<int*>(nvshmem_malloc(COUNT * n_pes * sizeof(int)));
  received = static_cast<int*>(nvshmem_malloc(COUNT * n_pes * sizeof(int)));
  CHECK(reinterpret_cast<uintptr_t>(received) % 256 == 0);
  transfers();
  collectives();
  plain_memory();
  words();
  teams(atoi(argv[1]));
  nvshmem_finalize();
}
