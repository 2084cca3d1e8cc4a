// The two stages of NVSHMEM's init, and libraries that each start and end the one job. The argument
// is the number of PEs on a host.
#include <rocshmem/nvshmem.hpp>
#include <rocshmem/rocshmem.hpp>
#include <string>

#include "check.h"

using namespace rocshmem;

namespace {

void share_a_word() {
  auto* word = static_cast<int*>(rocshmem_calloc(1, sizeof(int)));
  nvshmem_int_atomic_inc(word, 0);
  nvshmem_barrier_all();
  CHECK(rocshmem_int_g(word, 0) == nvshmem_n_pes());
  nvshmem_free(word);
}

}  // namespace

int main(int argc, char** argv) {
  CHECK(argc == 2);
  const int on_host = std::stoi(argv[1]);
  const auto knows_its_host = [&] {
    return nvshmem_team_n_pes(NVSHMEMX_TEAM_NODE) == on_host &&
           nvshmem_team_my_pe(NVSHMEMX_TEAM_NODE) == nvshmem_my_pe() % on_host;
  };
  nvshmem_init();
  nvshmem_init();
  CHECK(knows_its_host() && nvshmemx_init_status() == NVSHMEM_STATUS_IS_BOOTSTRAPPED);
  rocshmem_init();
  CHECK(knows_its_host() && nvshmemx_init_status() == NVSHMEM_STATUS_IS_INITIALIZED);
  nvshmem_finalize();
  rocshmem_finalize();
  share_a_word();
  nvshmem_finalize();
  CHECK(nvshmemx_init_status() == NVSHMEM_STATUS_NOT_INITIALIZED);

  rocshmem_init();
  CHECK(nvshmemx_init_attr(0, nullptr) == 0 && knows_its_host());
  rocshmem_finalize();
  share_a_word();
  nvshmem_finalize();

  // A job of this PE alone, which never gets beyond the first stage.
  nvshmemx_uniqueid_t id = NVSHMEMX_UNIQUEID_INITIALIZER;
  nvshmemx_init_attr_t attributes = NVSHMEMX_INIT_ATTR_INITIALIZER;
  CHECK(nvshmemx_get_uniqueid(&id) == 0 &&
        nvshmemx_set_attr_uniqueid_args(0, 1, &id, &attributes) == 0);
  CHECK(nvshmemx_init_attr(NVSHMEMX_INIT_WITH_UNIQUEID, &attributes) == 0 && nvshmem_n_pes() == 1);
  nvshmem_finalize();
}
