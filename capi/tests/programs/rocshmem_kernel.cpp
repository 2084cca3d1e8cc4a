// The device's part of <rocshmem/rocshmem.hpp>, which makes the bad call that its argument names.
#include "cpu_as_gpu.hpp"
// This must come second.
#include <rocshmem/rocshmem.hpp>

#include "check.h"

using namespace rocshmem;

int main(int argc, char** argv) {
  CHECK(argc == 2);
  rocshmem_init();
  CHECK(rocshmem_hipmodule_init(&rocshmem_module_context) == ROCSHMEM_SUCCESS);
  auto* words = static_cast<long*>(rocshmem_calloc(2, sizeof(long)));
  rocshmem_team_t team;
  CHECK(rocshmem_team_split_strided(ROCSHMEM_TEAM_WORLD, 0, 1, 1, nullptr, 0, &team) == 0);
  const size_t one = 1;
  const size_t zero = 0;
  const auto call = [&](const char* name, int root) {
    play_a_block();
    const auto is = [&](const char* other) { return strcmp(name, other) == 0; };
    if (is("barrier")) rocshmem_ctx_barrier_wg(ROCSHMEM_CTX_DEFAULT, team);
    if (is("sync")) rocshmem_ctx_sync_wave(ROCSHMEM_CTX_DEFAULT, team);
    if (is("alltoallv"))
      rocshmem_long_alltoallv_wg(team, words, &one, &zero, words + 1, &one, &zero);
    if (is("broadcast") || is("root"))
      rocshmem_ctx_long_broadcast_wg(ROCSHMEM_CTX_DEFAULT, team, words, words + 1, 1, root);
    if (is("host_root"))
      rocshmem_ctx_long_broadcast(ROCSHMEM_CTX_DEFAULT, team, words, words + 1, 1, root);
    rocshmem_quiet();
  };
  call(argv[1], 0);
  printf("the sound call returned\n");
  if (strstr(argv[1], "root") == nullptr) rocshmem_team_destroy(team);
  call(argv[1], strstr(argv[1], "root") == nullptr ? 0 : 5);
  CHECK(!"the call returned");
}
