// Queue pairs and completion queues, as plain verbs reach them.
#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "double.hpp"

namespace verbs_double {
namespace {

// The attributes that each step of a reliable connection needs. We use no optional one.
constexpr int TO_INIT = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
constexpr int TO_RECEIVE = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                           IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
constexpr int TO_SEND = IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_RETRY_CNT |
                        IBV_QP_RNR_RETRY | IBV_QP_TIMEOUT;

void bind_to_port(SharedPair& pair, const Model& model, const ibv_qp_attr& given) {
  require(given.port_num == 1, "the port exists");
  require(given.pkey_index < (model.is_ethernet ? 1 : PARTITIONS.size()), "the partition exists");
  pair.lid = lid_of(model);
  pair.is_virtual = model.is_virtual;
  pair.partition = model.is_ethernet ? 0xffff : PARTITIONS[given.pkey_index];
  pair.attributes.pkey_index = given.pkey_index;
  pair.attributes.qp_access_flags = given.qp_access_flags;
}

void make_ready_to_receive(SharedPair& pair, const Model& model, const ibv_qp_attr& given) {
  const ibv_ah_attr& route = given.ah_attr;
  require(route.port_num == 1 && route.sl < 16, "a route has a port and a service level");
  require(route.is_global != 0 || !model.is_ethernet, "a route on Ethernet is global");
  require(given.path_mtu >= IBV_MTU_256 && given.path_mtu <= model.mtu, "the port has the MTU");
  require(given.rq_psn >> 24 == 0 && given.min_rnr_timer < 32, "receive attributes are in range");
  require(given.dest_qp_num < Fabric::SLOTS, "the peer's queue pair exists");
  require(given.max_dest_rd_atomic <= model.reads, "the NIC can answer that many reads");
  if (route.is_global != 0) {
    const std::vector<ibv_gid_entry> gids = gids_of(model);
    require(route.grh.sgid_index < gids.size(), "the source GID exists");
    require(route.grh.hop_limit > 1, "a global route can cross a router");
    pair.gid = gids[route.grh.sgid_index];
  }
  pair.attributes.ah_attr = route;
  pair.attributes.path_mtu = given.path_mtu;
  pair.attributes.dest_qp_num = given.dest_qp_num;
  pair.attributes.rq_psn = given.rq_psn;
  pair.attributes.max_dest_rd_atomic = given.max_dest_rd_atomic;
}

void make_ready_to_send(SharedPair& pair, const Model& model, const ibv_qp_attr& given) {
  require(given.sq_psn >> 24 == 0 && given.retry_cnt < 8 && given.rnr_retry < 8,
          "send attributes are in range");
  require(given.timeout > 0 && given.timeout < 32, "the timeout is finite");
  require(given.max_rd_atomic > 0 && given.max_rd_atomic <= model.reads, "the NIC has the reads");
  pair.attributes.sq_psn = given.sq_psn;
  pair.attributes.timeout = given.timeout;
  pair.attributes.retry_cnt = given.retry_cnt;
  pair.attributes.max_rd_atomic = given.max_rd_atomic;
}

Work work_of(const ibv_send_wr& request, const ibv_qp_cap& limits) {
  require(request.num_sge == 1, "a request has one buffer");
  Work work;
  work.id = request.wr_id;
  work.is_signalled = (request.send_flags & IBV_SEND_SIGNALED) != 0;
  require((request.send_flags & IBV_SEND_FENCE) == 0,
          "no request is fenced, which stalls Soft-RoCE");
  work.is_inline = (request.send_flags & IBV_SEND_INLINE) != 0;
  work.local = *request.sg_list;
  if (work.is_inline) {
    require(work.local.length <= limits.max_inline_data, "inline data fit");
    std::memcpy(work.payload.data(), reinterpret_cast<void*>(work.local.addr), work.local.length);
  }
  const auto& atomic = request.wr.atomic;
  switch (request.opcode) {
    case IBV_WR_SEND: work.opcode = MLX5_OPCODE_SEND; break;
    case IBV_WR_RDMA_WRITE:
    case IBV_WR_RDMA_READ:
      work.opcode =
          request.opcode == IBV_WR_RDMA_READ ? MLX5_OPCODE_RDMA_READ : MLX5_OPCODE_RDMA_WRITE;
      work.remote_address = request.wr.rdma.remote_addr;
      work.remote_key = request.wr.rdma.rkey;
      break;
    case IBV_WR_ATOMIC_CMP_AND_SWP:
    case IBV_WR_ATOMIC_FETCH_AND_ADD: {
      const bool adds = request.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
      work.opcode = adds ? MLX5_OPCODE_ATOMIC_FA : MLX5_OPCODE_ATOMIC_CS;
      work.remote_address = atomic.remote_addr;
      work.remote_key = atomic.rkey;
      work.compare = atomic.compare_add;
      work.swap_or_add = adds ? atomic.compare_add : atomic.swap;
      break;
    }
    default: violation("the opcode is one that the double knows");
  }
  return work;
}

}  // namespace

Pair* new_pair(ibv_pd* domain, const ibv_qp_init_attr& attributes) {
  require(attributes.qp_type == IBV_QPT_RC, "the connection is reliable");
  require(attributes.send_cq != nullptr && attributes.recv_cq != nullptr,
          "a queue pair has both completion queues");
  if (is_refused()) return nullptr;
  errno = EINVAL;
  const ibv_qp_cap& limits = attributes.cap;
  if (limits.max_inline_data > MOST_INLINE) return nullptr;
  auto* pair = new Pair();
  pair->context = domain->context;
  pair->pd = domain;
  pair->send_cq = attributes.send_cq;
  pair->recv_cq = attributes.recv_cq;
  pair->qp_num = Fabric::get().new_number();
  pair->qp_type = IBV_QPT_RC;
  pair->depend_on(static_cast<Domain*>(domain));
  pair->depend_on(static_cast<Completions*>(pair->send_cq));
  pair->depend_on(static_cast<Completions*>(pair->recv_cq));
  pair->limits = limits;
  pair->receives.resize(limits.max_recv_wr);
  pair->receive_ids.resize(limits.max_recv_wr);
  pair->shared = new (&Fabric::get().pairs[pair->qp_num]) SharedPair();
  pair->shared->process = getpid();
  pair->shared->domain = static_cast<Domain*>(domain)->identity;
  pair->shared->receives = reinterpret_cast<uint64_t>(pair->receives.data());
  pair->shared->receive_depth = limits.max_recv_wr;
  served_pairs().insert(pair);
  return pair;
}

void add_completion(ibv_cq* queue, const Completions::Entry& entry) {
  auto* completions = static_cast<Completions*>(queue);
  require(completions->entries.size() < static_cast<size_t>(queue->cqe),
          "a completion queue has room");
  completions->entries.push_back(entry);
  if (completions->is_armed) eventfd_write(queue->channel->fd, 1);
  completions->is_armed = false;
}

int poll_cq(ibv_cq* queue, int count, ibv_wc* completions) {
  const Guard guard(library_lock());
  auto& entries = static_cast<Completions*>(queue)->entries;
  int polled = 0;
  for (; polled < count && !entries.empty(); entries.pop_front()) {
    completions[polled++] = entries.front().completion;
    entries.front().pair->slots_used -= entries.front().slots;
  }
  return polled;
}

int req_notify_cq(ibv_cq* queue, int solicited_only) {
  const Guard guard(library_lock());
  require(queue->channel != nullptr, "a queue that is armed has a channel");
  static_cast<Completions*>(queue)->is_armed = solicited_only == 0;
  return 0;
}

int post_send(ibv_qp* handle, ibv_send_wr* request, ibv_send_wr** /*bad*/) {
  const Guard guard(library_lock());
  auto* pair = static_cast<Pair*>(handle);
  require(pair->state == IBV_QPS_RTS || pair->state == IBV_QPS_ERR, "sends follow RTS");
  for (; request != nullptr; request = request->next) {
    require(++pair->slots_used <= pair->limits.max_send_wr, "a send queue has room");
    pair->pending.push_back(work_of(*request, pair->limits));
  }
  return 0;
}

int post_recv(ibv_qp* handle, ibv_recv_wr* request, ibv_recv_wr** /*bad*/) {
  const Guard guard(library_lock());
  auto* pair = static_cast<Pair*>(handle);
  require(pair->state != IBV_QPS_RESET, "receives follow INIT");
  for (; request != nullptr; request = request->next) {
    const uint32_t posted = pair->shared->receives_posted;
    require(posted - pair->receives_reported < pair->receives.size(), "a receive queue has room");
    pair->receives[posted % pair->receives.size()] = *request->sg_list;
    pair->receive_ids[posted % pair->receives.size()] = request->wr_id;
    ++pair->shared->receives_posted;
  }
  return 0;
}

extern "C" {

ibv_comp_channel* ibv_create_comp_channel(ibv_context* context) {
  const Guard guard(library_lock());
  if (is_refused()) return nullptr;
  auto* channel = new Channel();
  channel->context = context;
  channel->fd = eventfd(0, EFD_CLOEXEC | EFD_SEMAPHORE);
  channel->depend_on(context_of(context));
  return channel;
}

int ibv_destroy_comp_channel(ibv_comp_channel* channel) {
  const Guard guard(library_lock());
  close(channel->fd);
  delete static_cast<Channel*>(channel);
  return 0;
}

int ibv_get_cq_event(ibv_comp_channel* channel, ibv_cq** cq, void** cq_context) {
  eventfd_t count = 0;
  if (eventfd_read(channel->fd, &count) != 0) return -1;
  const Guard guard(library_lock());
  *cq = static_cast<Channel*>(channel)->queue;
  *cq_context = (*cq)->cq_context;
  ++static_cast<Completions*>(*cq)->unacknowledged;
  return 0;
}

void ibv_ack_cq_events(ibv_cq* cq, unsigned nevents) {
  const Guard guard(library_lock());
  static_cast<Completions*>(cq)->unacknowledged -= nevents;
}

ibv_cq* ibv_create_cq(ibv_context* context, int cqe, void* cq_context, ibv_comp_channel* channel,
                      int comp_vector) {
  const Guard guard(library_lock());
  require(cqe > 0 && comp_vector == 0, "a completion queue has entries and a vector");
  if (is_refused()) return nullptr;
  auto* queue = new Completions();
  queue->context = context;
  queue->channel = channel;
  queue->cq_context = cq_context;
  queue->cqe = cqe;
  queue->depend_on(context_of(context));
  if (channel != nullptr) {
    queue->depend_on(static_cast<Channel*>(channel));
    static_cast<Channel*>(channel)->queue = queue;
  }
  return queue;
}

int ibv_destroy_cq(ibv_cq* cq) {
  const Guard guard(library_lock());
  auto* queue = static_cast<Completions*>(cq);
  require(queue->unacknowledged == 0, "a queue's events are acknowledged before it ends");
  delete queue;
  return 0;
}

ibv_qp* ibv_create_qp(ibv_pd* pd, ibv_qp_init_attr* qp_init_attr) {
  const Guard guard(library_lock());
  errno = EINVAL;
  if (qp_init_attr->cap.max_send_wr * BLOCKS_PER_ANY_REQUEST > MOST_WORK) return nullptr;
  return new_pair(pd, *qp_init_attr);
}

int ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* attr, int attr_mask) {
  const Guard guard(library_lock());
  SharedPair& shared = *static_cast<Pair*>(qp)->shared;
  const auto is_step = [&](ibv_qp_state from, ibv_qp_state to, int mask) {
    return qp->state == from && attr->qp_state == to && attr_mask == mask;
  };
  if (is_step(IBV_QPS_RESET, IBV_QPS_INIT, TO_INIT)) {
    bind_to_port(shared, model_of(qp->context), *attr);
  } else if (is_step(IBV_QPS_INIT, IBV_QPS_RTR, TO_RECEIVE)) {
    if (model_of(qp->context).is_ethernet && is_lookup_lost()) return ETIMEDOUT;
    make_ready_to_receive(shared, model_of(qp->context), *attr);
  } else if (is_step(IBV_QPS_RTR, IBV_QPS_RTS, TO_SEND)) {
    make_ready_to_send(shared, model_of(qp->context), *attr);
  } else {
    require(is_step(qp->state, IBV_QPS_ERR, IBV_QP_STATE), "a change of state is a listed one");
  }
  shared.state = qp->state = attr->qp_state;
  return 0;
}

int ibv_destroy_qp(ibv_qp* qp) {
  const Guard guard(library_lock());
  auto* pair = static_cast<Pair*>(qp);
  pair->shared->state = IBV_QPS_RESET;
  for (ibv_cq* queue : {qp->send_cq, qp->recv_cq}) {
    auto& entries = static_cast<Completions*>(queue)->entries;
    const auto is_own = [&](const Completions::Entry& entry) { return entry.pair == pair; };
    entries.erase(std::remove_if(entries.begin(), entries.end(), is_own), entries.end());
  }
  served_pairs().erase(pair);
  delete pair;
  return 0;
}

}  // extern "C"
}  // namespace verbs_double
