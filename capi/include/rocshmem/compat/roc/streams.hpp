// rocSHMEM's calls in stream order.
#pragma once

#include "handles.hpp"

namespace rocshmem {

inline void rocshmem_putmem_on_stream(void* dest, const void* source, size_t nelems, int pe,
                                      rocshmem_compat::Stream stream) {
  rocshmem_compat::rocshmem_rs_copy(rocshmem_compat::WORLD, true, dest, source, nelems, pe,
                                    &stream);
}

inline void rocshmem_getmem_on_stream(void* dest, const void* source, size_t nelems, int pe,
                                      rocshmem_compat::Stream stream) {
  rocshmem_compat::rocshmem_rs_copy(rocshmem_compat::WORLD, false, dest, source, nelems, pe,
                                    &stream);
}

inline void rocshmem_putmem_signal_on_stream(void* dest, const void* source, size_t nelems,
                                             uint64_t* sig_addr, uint64_t signal, int sig_op,
                                             int pe, rocshmem_compat::Stream stream) {
  rocshmem_compat::rocshmem_rs_put_signal(rocshmem_compat::WORLD, dest, source, nelems, sig_addr,
                                          signal, sig_op, pe, &stream);
}

inline void rocshmem_signal_wait_until_on_stream(uint64_t* sig_addr, int cmp, uint64_t cmp_value,
                                                 rocshmem_compat::Stream stream) {
  rocshmem_compat::rocshmem_rs_wait_on_stream(rocshmem_compat::abi::ElementType::U64, sig_addr, cmp,
                                              cmp_value, stream);
}

inline void rocshmem_quiet_on_stream(rocshmem_compat::Stream stream) {
  rocshmem_compat::rocshmem_rs_quiet(rocshmem_compat::WORLD, &stream);
}

inline void rocshmem_barrier_on_stream(rocshmem_team_t team, rocshmem_compat::Stream stream) {
  rocshmem_compat::rocshmem_rs_barrier(rocshmem_compat::handle(team), &stream);
}
inline void rocshmem_team_sync_on_stream(rocshmem_team_t team, rocshmem_compat::Stream stream) {
  rocshmem_barrier_on_stream(team, stream);
}
inline void rocshmem_barrier_all_on_stream(rocshmem_compat::Stream stream) {
  rocshmem_barrier_on_stream(ROCSHMEM_TEAM_WORLD, stream);
}
inline void rocshmem_sync_all_on_stream(rocshmem_compat::Stream stream) {
  rocshmem_barrier_on_stream(ROCSHMEM_TEAM_WORLD, stream);
}

inline void rocshmem_alltoallmem_on_stream(rocshmem_team_t team, void* dest, const void* source,
                                           size_t size, rocshmem_compat::Stream stream) {
  rocshmem_compat::rocshmem_rs_alltoall(rocshmem_compat::handle(team), dest, source, size, &stream);
}

inline void rocshmem_broadcastmem_on_stream(rocshmem_team_t team, void* dest, const void* source,
                                            size_t nelems, int pe_root,
                                            rocshmem_compat::Stream stream) {
  rocshmem_compat::rocshmem_rs_broadcast(rocshmem_compat::handle(team), dest, source, nelems,
                                         pe_root, &stream);
}

}  // namespace rocshmem
