// The host's part of <rocshmem/rocshmem.hpp>, which needs no GPU compiler.
#include <rocshmem/rocshmem.hpp>
#include <rocshmem/rocshmem_RMA_X.hpp>

#include "check.h"

using namespace rocshmem;

int main() {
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
  rocshmem_fence();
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
