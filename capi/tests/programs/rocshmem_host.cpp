// The host's part of <rocshmem/rocshmem.hpp>, which needs no GPU compiler.
#include <rocshmem/rocshmem.hpp>
#include <rocshmem/rocshmem_RMA_X.hpp>

#include "check.h"

// No other name of the namespace is in scope here.
inline void fence_by_declaration() {
  using rocshmem::rocshmem_fence;  // NOLINT(misc-unused-using-decls): a macro takes the call.
  rocshmem_fence();
}

using namespace rocshmem;

namespace {

void use_active_sets(int me, int n_pes) {
  auto* sync = static_cast<long*>(rocshmem_calloc(ROCSHMEM_REDUCE_SYNC_SIZE, sizeof(long)));
  auto* wide = static_cast<long double*>(rocshmem_malloc(2 * sizeof(long double)));
  const int evens = (n_pes + 1) / 2;
  for (int round = 0; round < 20 && me % 2 == 0; ++round) {
    rocshmem_longdouble_p(wide, me + round, me);
    rocshmem_longdouble_p(wide + 1, -1, me);
    rocshmem_ctx_longdouble_broadcast(ROCSHMEM_CTX_DEFAULT, wide + 1, wide, 1, evens - 1, 0, 1,
                                      evens, sync);
    CHECK(rocshmem_longdouble_g(wide + 1, me) ==
          (me / 2 == evens - 1 ? -1 : 2 * evens - 2 + round));
    rocshmem_ctx_longdouble_sum_to_all(ROCSHMEM_CTX_DEFAULT, wide, wide, 1, 0, 1, evens, nullptr,
                                       sync);
    CHECK(rocshmem_longdouble_g(wide, me) == evens * (evens - 1 + round));
  }
  rocshmem_barrier_all();
  CHECK(sync[0] == ROCSHMEM_SYNC_VALUE && sync[1] == ROCSHMEM_SYNC_VALUE);
}

void wait_for_reals_and_bytes(int next) {
  auto* reals = static_cast<double*>(rocshmem_calloc(2, sizeof(double)));
  auto* byte = static_cast<signed char*>(rocshmem_calloc(1, 1));
  CHECK(rocshmem_double_test(reals, ROCSHMEM_CMP_EQ, -0.0) == 1);
  CHECK(rocshmem_double_test(reals + 1, ROCSHMEM_CMP_LT, -1) == 0);
  rocshmem_barrier_all();
  // As integers, the bits of these two have the other order.
  rocshmem_double_p(reals, -0.5, next);
  rocshmem_fence(next);
  rocshmem_double_p(reals + 1, -2, next);
  rocshmem_schar_p(byte, -3, next);
  CHECK(rocshmem_double_wait_until_any(reals, 2, nullptr, ROCSHMEM_CMP_LT, -1) == 1);
  rocshmem_schar_wait_until(byte, ROCSHMEM_CMP_LT, 0);
}

}  // namespace

int main() {
  CHECK(rocshmem_my_pe() == -1 && rocshmem_n_pes() == -1);
  rocshmem_init();
  const int me = rocshmem_my_pe();
  const int n_pes = rocshmem_n_pes();
  const int next = (me + 1) % n_pes;
  const int previous = (me + n_pes - 1) % n_pes;
  CHECK(rocshmem_malloc(SIZE_MAX / 2) == nullptr);
  auto* longs = static_cast<long*>(rocshmem_calloc(4, sizeof(long)));
  auto* real = static_cast<float*>(rocshmem_malloc(sizeof(float)));
  CHECK(reinterpret_cast<uintptr_t>(real) % 128 == 0 && rocshmem_ptr(real, me) == real);

  const auto& put = rocshmem_long_put;
  const long sent[2] = {datum(me, 0, 0), datum(me, 0, 1)};
  put(longs, sent, 2, next);
  rocshmem_float_atomic_set(real, -1.5F, next);
  const auto& fence = rocshmem::rocshmem_fence;
  fence();
  CHECK(rocshmem_long_atomic_compare_swap(longs + 2, 0, -7, next) == 0);
  CHECK(rocshmem_long_wait_until_any(longs + 2, 2, nullptr, ROCSHMEM_CMP_LT, 0) == 0);
  CHECK(longs[1] == datum(previous, 0, 1) && rocshmem_float_atomic_fetch(real, me) == -1.5F);
  CHECK(rocshmem_long_test(longs + 3, ROCSHMEM_CMP_NE, 0) == 0);
  rocshmem_barrier_all();

  rocshmem_team_t reversed = rocshmem::ROCSHMEM_TEAM_INVALID;
  rocshmem_ctx_t ctx = ROCSHMEM_CTX_INVALID;
  CHECK(rocshmem_team_split_strided(rocshmem::ROCSHMEM_TEAM_WORLD, n_pes - 1, -1, n_pes, nullptr, 0,
                                    &reversed) == ROCSHMEM_SUCCESS);
  CHECK(rocshmem_team_translate_pe(reversed, 0, ROCSHMEM_TEAM_WORLD) == n_pes - 1);
  CHECK(rocshmem_team_create_ctx(reversed, 0, &ctx) == 0 && ctx != ROCSHMEM_CTX_DEFAULT);
  CHECK(rocshmem_ctx_my_pe(ctx) == n_pes - 1 - me);
  CHECK(rocshmem_ctx_long_g(ctx, longs, n_pes - 1) == datum(n_pes - 1, 0, 0));
  rocshmem_ctx_long_max_reduce(ctx, reversed, longs + 3, longs, 1);
  rocshmem_ctx_long_broadcast(ctx, reversed, longs + 2, longs + 1, 1, n_pes - 1);
  CHECK(longs[3] == datum(n_pes - 1, 0, 0) && longs[2] == datum(n_pes - 1, 0, 1));
  rocshmem_ctx_destroy(ctx);
  rocshmem_team_destroy(reversed);
  rocshmem_team_destroy(ROCSHMEM_TEAM_WORLD);

  auto* parts = static_cast<int*>(rocshmem_malloc((n_pes + 1) * sizeof(int)));
  for (int pe = 0; pe < n_pes; ++pe) parts[pe + 1] = pe;
  rocshmem_ctx_int_sum_reduce_scatter(ROCSHMEM_CTX_DEFAULT, ROCSHMEM_TEAM_WORLD, parts, parts + 1,
                                      1);
  CHECK(parts[0] == me * n_pes);
  CHECK((rocshmem_query_backend_type() == BackendType::IPC_BACKEND) ==
        (rocshmem_ptr(parts, next) != nullptr));
  use_active_sets(me, n_pes);
  wait_for_reals_and_bytes(next);

  constexpr size_t COUNT = 20000;
  static long own[COUNT];
  auto* remote = static_cast<long*>(rocshmem_malloc(sizeof own));
  CHECK(rocshmem_buffer_register(own, sizeof own) == ROCSHMEM_SUCCESS);
  CHECK(rocshmem_buffer_register(own, 0) != ROCSHMEM_SUCCESS);
  own[COUNT - 1] = datum(me, 1, 0);
  rocshmem_long_put(remote, own, COUNT, next);
  rocshmem_barrier_all();
  rocshmem_long_get(own, remote, COUNT, previous);
  CHECK(own[COUNT - 1] == datum((previous + n_pes - 1) % n_pes, 1, 0));
  CHECK(rocshmem_buffer_unregister(own) == ROCSHMEM_SUCCESS);
  CHECK(rocshmem_buffer_register(own, sizeof own) == ROCSHMEM_SUCCESS);
  rocshmem_buffer_unregister_all();
  CHECK(rocshmem_buffer_unregister(own) != ROCSHMEM_SUCCESS);
  rocshmem_free(longs);
  rocshmem_finalize();

  // A world of this PE alone, by a unique id.
  rocshmem_uniqueid_t id;
  rocshmem_init_attr_t attributes;
  CHECK(rocshmem_get_uniqueid(&id) == ROCSHMEM_SUCCESS);
  CHECK(rocshmem_set_attr_uniqueid_args(0, 1, &id, &attributes) == ROCSHMEM_SUCCESS);
  CHECK(rocshmem_init_attr(ROCSHMEM_INIT_WITH_UNIQUEID, &attributes) == ROCSHMEM_SUCCESS);
  CHECK(rocshmem_n_pes() == 1);
  rocshmem_finalize();
}
