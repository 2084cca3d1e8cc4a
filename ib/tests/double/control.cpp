// What the other parts share, and the calls by which a test steers and inspects the double.
#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "double.hpp"

namespace verbs_double {
namespace {

int live_objects = 0;
int creations_left = -1;
int lookups_to_lose = 0;

Pair* newest_pair() {
  Pair* newest = nullptr;
  for (Pair* pair : served_pairs()) {
    if (newest == nullptr || pair->qp_num > newest->qp_num) newest = pair;
  }
  require(newest != nullptr, "there is a queue pair");
  return newest;
}

}  // namespace

void violation(const char* rule) {
  std::fprintf(stderr, "verbs double: this does not hold: %s\n", rule);
  std::abort();
}

// It is never destroyed, because the NIC's thread runs until the process ends.
std::mutex& library_lock() {
  static auto* lock = new std::mutex;
  return *lock;
}

Object::Object() { ++live_objects; }

Object::~Object() {
  require(users_ == 0, "an object ends after all that were made from it");
  for (Object* other : used_) --other->users_;
  --live_objects;
}

void Object::depend_on(Object* other) {
  ++other->users_;
  used_.push_back(other);
}

bool is_refused() {
  errno = ENOMEM;
  if (creations_left < 0) return false;
  return creations_left-- == 0;
}

bool is_lookup_lost() {
  if (lookups_to_lose == 0) return false;
  --lookups_to_lose;
  return true;
}

int Fabric::descriptor() {
  static const int file = [] {
    const char* path = std::getenv("VERBS_DOUBLE_FABRIC");
    require(path != nullptr, "VERBS_DOUBLE_FABRIC is set");
    const int opened = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    require(opened >= 0 && ftruncate(opened, sizeof(Fabric)) == 0, "the fabric's file opens");
    return opened;
  }();
  return file;
}

Fabric& Fabric::get() {
  static void* const start = [] {
    // Under Yama, this lets the launcher's other children reach this process's memory.
    prctl(PR_SET_PTRACER, getppid());
    return mmap(nullptr, sizeof(Fabric), PROT_READ | PROT_WRITE, MAP_SHARED, descriptor(), 0);
  }();
  require(start != MAP_FAILED, "the fabric's file can be mapped");
  return *static_cast<Fabric*>(start);
}

uint64_t Fabric::resolve(const ibv_sge& range, uint32_t key_kind, uint32_t domain,
                         uint32_t access) {
  const SharedRegion& region = regions[(range.lkey >> 8) % SLOTS];
  if ((range.lkey & 0xff) != key_kind || region.domain != domain) return 0;
  const uint64_t offset = range.addr - region.iova;
  const bool fits = offset < region.bytes && range.length <= region.bytes - offset;
  return fits && (region.access & access) == access ? region.address + offset : 0;
}

extern "C" {

// After `count` more objects, the next one cannot be created.
void verbs_double_refuse_after(int count) {
  const Guard guard(library_lock());
  creations_left = count;
}

// The next `count` lookups of a peer's Ethernet address time out.
void verbs_double_lose_lookups(int count) {
  const Guard guard(library_lock());
  lookups_to_lose = count;
}

int verbs_double_live_objects() {
  const Guard guard(library_lock());
  return live_objects;
}

// All that has been set on the newest queue pair.
void verbs_double_newest_pair(ibv_qp_attr* attributes) {
  const Guard guard(library_lock());
  *attributes = newest_pair()->shared->attributes;
}

// Raises an event of the newest queue pair, or of its port or NIC.
void verbs_double_raise_event(ibv_event_type type) {
  const Guard guard(library_lock());
  Pair* pair = newest_pair();
  ibv_async_event event{{}, type};
  if (type == IBV_EVENT_PORT_ERR || type == IBV_EVENT_PORT_ACTIVE) {
    event.element.port_num = 1;
  } else if (type != IBV_EVENT_DEVICE_FATAL) {
    event.element.qp = pair;
  }
  context_of(pair->context)->events.push_back(event);
  eventfd_write(pair->context->async_fd, 1);
}

}  // extern "C"
}  // namespace verbs_double
