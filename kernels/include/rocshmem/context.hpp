// The handle that every call takes, and the policies that say which paths are compiled in.
#pragma once

#include "vendor.hpp"

// The build helper sets these.
#ifndef ROCSHMEM_IPC
#define ROCSHMEM_IPC 1
#endif
#ifndef ROCSHMEM_NETWORK
#define ROCSHMEM_NETWORK 1
#endif
// 1 in the image for jobs that need no network, whatever their policy.
#ifndef ROCSHMEM_ALL_MAPPED
#define ROCSHMEM_ALL_MAPPED 0
#endif

namespace rocshmem {

using abi::Cmp;
using abi::Order;
using abi::Packet;
using abi::SignalOp;

// Peers whose heaps are mapped are reached by load and store.
struct IpcOn {
  static constexpr bool enabled = true;
};
// No peer's heap is mapped.
struct IpcOff {
  static constexpr bool enabled = false;
};
// The other peers are reached by work requests.
struct NetworkOn {
  static constexpr bool enabled = true;
};
// No peer is reached through a network.
struct NetworkOff {
  static constexpr bool enabled = false;
};

using ModuleIpc = detail::std::conditional_t<ROCSHMEM_IPC != 0, IpcOn, IpcOff>;
using ModuleNetwork = detail::std::conditional_t<ROCSHMEM_NETWORK != 0, NetworkOn, NetworkOff>;

// Kernels take it by value. It has no constructor, so it may be __shared__. Every context belongs
// to a team, whose numbering it uses and over which its collectives run.
template <class Ipc = ModuleIpc, class Network = ModuleNetwork>
struct Context {
  // The loader checks the module's policies against the job's, so every kernel must use them.
  static_assert(detail::std::is_same_v<Ipc, ModuleIpc> &&
                    detail::std::is_same_v<Network, ModuleNetwork>,
                "this Context's policies differ from those that the module is compiled with");

  static constexpr bool has_ipc = Ipc::enabled;
  static constexpr bool has_network = Network::enabled && ROCSHMEM_ALL_MAPPED == 0;

  // False for the invalid team and for a context that the pool could not supply.
  ROCSHMEM_INLINE bool is_valid() const { return data.n_pes > 0; }
  ROCSHMEM_INLINE int my_pe() const { return data.my_pe; }
  ROCSHMEM_INLINE int n_pes() const { return data.n_pes; }

  abi::ContextData data;
};

// A team is named by its default context.
template <class Ipc = ModuleIpc, class Network = ModuleNetwork>
using Team = Context<Ipc, Network>;

using abi::Outcome;

// How a collective ended. It is the same for every thread of the group.
struct Status {
  Outcome outcome;
  ROCSHMEM_INLINE explicit operator bool() const { return outcome == Outcome::Ok; }
};

// What a wait returns besides success. After a failure the value is harmless but means nothing.
template <class T>
struct Waited {
  T value;
  bool ok;
  ROCSHMEM_INLINE explicit operator bool() const { return ok; }
};

}  // namespace rocshmem
