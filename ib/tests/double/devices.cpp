// The NICs, and what they say of themselves.
#include <arpa/inet.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <sstream>
#include <string>

#include "double.hpp"

namespace verbs_double {
namespace {

constexpr uint32_t GIB = 1U << 30;
constexpr std::array<Model, 10> MODELS{{
    {"mlx5_0"},
    {"mlx5_1", false, IBV_MTU_1024, GIB, 4},
    {"mlx5_roce", true},
    {"other_roce", true, IBV_MTU_1024, 4096},
    {"unplugged", false, IBV_MTU_4096, GIB, 16, IBV_PORT_DOWN},
    {"unmanaged", false, IBV_MTU_4096, GIB, 16, IBV_PORT_INIT},
    {"without_atomics", true, IBV_MTU_4096, GIB, 16, IBV_PORT_ACTIVE, false},
    {"without_address", true, IBV_MTU_4096, GIB, 16, IBV_PORT_ACTIVE, true, false},
    {"iwarp", true, IBV_MTU_4096, GIB, 16, IBV_PORT_ACTIVE, true, true, IBV_TRANSPORT_IWARP},
    {"mlx5_virtual", false, IBV_MTU_4096, GIB, 16, IBV_PORT_ACTIVE, true, true, IBV_TRANSPORT_IB,
     true},
}};

std::array<ibv_device, MODELS.size()> devices;
int unacknowledged_events = 0;

int query_port(ibv_context* context, uint8_t port, ibv_port_attr* attributes, size_t bytes) {
  if (port != 1) return EINVAL;
  const Model& model = model_of(context);
  std::memset(attributes, 0, bytes);
  attributes->state = model.state;
  attributes->max_mtu = IBV_MTU_4096;
  attributes->active_mtu = model.mtu;
  attributes->gid_tbl_len = 8;
  attributes->max_msg_sz = model.message_bytes;
  attributes->pkey_tbl_len = model.is_ethernet ? 1 : PARTITIONS.size();
  attributes->lid = lid_of(model);
  attributes->flags = model.is_virtual ? IBV_QPF_GRH_REQUIRED : 0;
  attributes->link_layer = model.is_ethernet ? IBV_LINK_LAYER_ETHERNET : IBV_LINK_LAYER_INFINIBAND;
  return 0;
}

int query_device(ibv_context* context, const ibv_query_device_ex_input* /*input*/,
                 ibv_device_attr_ex* extended, size_t bytes) {
  const Model& model = model_of(context);
  std::memset(extended, 0, bytes);
  ibv_device_attr& attributes = extended->orig_attr;
  attributes.max_qp = 1 << 17;
  attributes.max_qp_wr = MOST_WORK;
  attributes.max_cqe = (1 << 22) - 1;
  attributes.max_qp_rd_atom = attributes.max_qp_init_rd_atom = model.reads;
  attributes.atomic_cap = model.has_atomics ? IBV_ATOMIC_HCA : IBV_ATOMIC_NONE;
  attributes.phys_port_cnt = 1;
  return 0;
}

}  // namespace

const Model& model_of(const ibv_context* context) {
  return MODELS[context->device - devices.data()];
}

Context* context_of(ibv_context* context) { return static_cast<Context*>(verbs_get_ctx(context)); }

uint16_t lid_of(const Model& model) {
  return model.is_ethernet ? 0 : 10 + (&model - MODELS.data());
}

// On Ethernet the best entry is neither the first nor the last.
std::vector<ibv_gid_entry> gids_of(const Model& model) {
  std::vector<ibv_gid_entry> table;
  const auto add = [&](const std::string& prefix, ibv_gid_type type) {
    ibv_gid_entry entry{{}, static_cast<uint32_t>(table.size()), 1, type, 0};
    const std::string address = prefix + std::to_string(1 + (&model - MODELS.data()));
    inet_pton(AF_INET6, address.c_str(), entry.gid.raw);
    table.push_back(entry);
  };
  if (!model.is_ethernet) add("fe80::", IBV_GID_TYPE_IB);
  if (!model.is_ethernet || !model.has_gids) return table;
  for (const char* prefix : {"fe80::", "::ffff:169.254.0.", "::ffff:192.0.2.", "2001:db8::"}) {
    add(prefix, IBV_GID_TYPE_ROCE_V1);
    add(prefix, IBV_GID_TYPE_ROCE_V2);
  }
  return table;
}

extern "C" {

ibv_device** ibv_get_device_list(int* num_devices) {
  const Guard guard(library_lock());
  const char* setting = std::getenv("VERBS_DOUBLE_NICS");
  std::istringstream names(setting != nullptr ? setting : "mlx5_0");
  auto** list = new ibv_device* [MODELS.size() + 1] {};
  *num_devices = 0;
  for (std::string name; std::getline(names, name, ',');) {
    const auto* model = std::find_if(MODELS.begin(), MODELS.end(),
                                     [&](const Model& known) { return name == known.name; });
    require(model != MODELS.end(), "VERBS_DOUBLE_NICS names known NICs");
    ibv_device& device = devices[model - MODELS.begin()];
    name.copy(device.name, sizeof device.name - 1);
    device.transport_type = model->transport;
    list[(*num_devices)++] = &device;
  }
  return list;
}

void ibv_free_device_list(ibv_device** list) { delete[] list; }

const char* ibv_get_device_name(ibv_device* device) { return device->name; }

ibv_context* ibv_open_device(ibv_device* device) {
  const Guard guard(library_lock());
  if (is_refused()) return nullptr;
  auto* opened = new Context();
  opened->sz = sizeof(verbs_context);
  opened->query_port = query_port;
  opened->query_device_ex = query_device;
  opened->alloc_td = alloc_td;
  opened->dealloc_td = dealloc_td;
  opened->alloc_parent_domain = alloc_parent_domain;
  ibv_context& context = opened->context;
  context.device = device;
  context.async_fd = eventfd(0, EFD_CLOEXEC | EFD_SEMAPHORE);
  context.num_comp_vectors = 1;
  context.abi_compat = __VERBS_ABI_IS_EXTENDED;
  context.ops.poll_cq = poll_cq;
  context.ops.req_notify_cq = req_notify_cq;
  context.ops.post_send = post_send;
  context.ops.post_recv = post_recv;
  return &context;
}

int ibv_close_device(ibv_context* context) {
  const Guard guard(library_lock());
  require(unacknowledged_events == 0, "asynchronous events are acknowledged");
  for (uint64_t* page : context_of(context)->doorbell_pages) munmap(page, getpagesize());
  close(context->async_fd);
  delete context_of(context);
  return 0;
}

int ibv_get_async_event(ibv_context* context, ibv_async_event* event) {
  eventfd_t count = 0;
  if (eventfd_read(context->async_fd, &count) != 0) return -1;
  const Guard guard(library_lock());
  auto& events = context_of(context)->events;
  *event = events.front();
  events.pop_front();
  ++unacknowledged_events;
  return 0;
}

void ibv_ack_async_event(ibv_async_event* /*event*/) {
  const Guard guard(library_lock());
  --unacknowledged_events;
}

ssize_t _ibv_query_gid_table(ibv_context* context, ibv_gid_entry* entries, size_t max_entries,
                             uint32_t flags, size_t entry_size) {
  const std::vector<ibv_gid_entry> table = gids_of(model_of(context));
  if (flags != 0 || entry_size != sizeof *entries || max_entries < table.size()) return -EINVAL;
  return std::copy(table.begin(), table.end(), entries) - entries;
}

int ibv_query_pkey(ibv_context* context, uint8_t port_num, int index, __be16* pkey) {
  const bool exists = port_num == 1 && static_cast<size_t>(index) < PARTITIONS.size();
  require(exists && !model_of(context).is_ethernet, "a partition that is asked for exists");
  *pkey = htobe16(PARTITIONS[index]);
  return 0;
}

const char* ibv_wc_status_str(ibv_wc_status status) {
  switch (status) {
    case IBV_WC_LOC_PROT_ERR: return "local protection error";
    case IBV_WC_REM_ACCESS_ERR: return "remote access error";
    case IBV_WC_RETRY_EXC_ERR: return "transport retry counter exceeded";
    case IBV_WC_WR_FLUSH_ERR: return "Work Request Flushed Error";
    default: return "unknown";
  }
}

}  // extern "C"
}  // namespace verbs_double
