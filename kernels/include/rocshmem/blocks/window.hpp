// The slots of a `rocshmem::blocks::Window`, from a kernel. Calls take a context of the world.
// Offsets and sizes are in bytes. An unknown key, or a copy past a slot's end, fails the job, and
// the call then returns false.
//
// Every PE has a sorted table of all slots. A slot's owner keeps two counters for it, `sent` and
// `received`, to which a copy adds with release once it is done with the slot's memory. So an owner
// that has waited for them may use that memory.
#pragma once

#include "../detail/hide_macros.hpp"

#include "../device.hpp"

namespace rocshmem::blocks {

// The kernel's side of a `Window`.
struct Window {
  abi::WindowTable table;
};

struct Slot {
  abi::SlotEntry entry;

  // Whether the window has this slot. If not, the other methods mean nothing.
  ROCSHMEM_INLINE explicit operator bool() const { return entry.state != 0; }
  ROCSHMEM_INLINE int pe() const { return static_cast<int>(entry.pe); }
  ROCSHMEM_INLINE size_t size() const { return entry.bytes; }
  // Its memory, which only its owner may load from and store to.
  ROCSHMEM_INLINE char* data() const { return reinterpret_cast<char*>(entry.data); }
  // For set_lock, try_lock and clear_lock.
  ROCSHMEM_INLINE uint64_t* lock() const { return reinterpret_cast<uint64_t*>(entry.lock); }
};

// The slot of that key. Looking for one that is not there is no error.
ROCSHMEM_INLINE Slot find_slot(const Window& window, uint64_t key) {
  const auto* entries = reinterpret_cast<const abi::SlotEntry*>(window.table.entries);
  for (uint64_t low = 0, high = window.table.count; low < high;) {
    const uint64_t middle = low + (high - low) / 2;
    if (entries[middle].key == key) return {entries[middle]};
    if (entries[middle].key < key) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return {{key, 0, 0, 0, 0, 0}};
}

namespace internal {

ROCSHMEM_INLINE abi::SlotState* state_of(const Slot& slot) {
  return reinterpret_cast<abi::SlotState*>(slot.entry.state);
}

template <class Ctx>
ROCSHMEM_INLINE bool admit(const Ctx& ctx, const Slot& slot, size_t offset, size_t bytes,
                           bool must_be_own = false) {
  abi::Problem problem = abi::Problem::None;
  if (must_be_own && slot.pe() != ctx.my_pe()) problem = abi::Problem::ForeignSlot;
  if (offset > slot.size() || bytes > slot.size() - offset) problem = abi::Problem::PastSlotEnd;
  if (!slot) problem = abi::Problem::UnknownKey;
  if (problem == abi::Problem::None) return true;
  detail::report(detail::state_of(ctx.data), problem, abi::Operation::Put, slot.pe(),
                 reinterpret_cast<const void*>(slot.entry.key), slot.size(),
                 bytes > SIZE_MAX - offset ? SIZE_MAX : offset + bytes);
  return false;
}

template <class Group, class Ctx>
ROCSHMEM_INLINE void count_one(const Ctx& ctx, uint64_t* counter, int pe) {
  if (Group::rank() == 0) signal_add(ctx, counter, 1, pe);
  Group::sync();
}

}  // namespace internal

// Copies from any memory into a slot, which counts a message once it has the data.
template <class Group = Thread, class Ctx>
ROCSHMEM_INLINE bool put_slot(const Ctx& ctx, const Slot& dest, size_t offset, const void* source,
                              size_t bytes) {
  if (!internal::admit(ctx, dest, offset, bytes)) return false;
  put_signal<Group>(ctx, dest.data() + offset, static_cast<const char*>(source), bytes,
                    &internal::state_of(dest)->received, 1, SignalOp::Add, dest.pe());
  return true;
}

// Copies to any memory out of a slot, which counts a message once it has been read.
template <class Group = Thread, class Ctx>
ROCSHMEM_INLINE bool get_slot(const Ctx& ctx, void* dest, const Slot& source, size_t offset,
                              size_t bytes) {
  if (!internal::admit(ctx, source, offset, bytes)) return false;
  get<Group>(ctx, static_cast<char*>(dest), source.data() + offset, bytes, source.pe());
  internal::count_one<Group>(ctx, &internal::state_of(source)->sent, source.pe());
  return true;
}

// Copies between ranges that are apart, in slots of which at least one is the caller's own. Both
// count the message.
template <class Group = Thread, class Ctx>
ROCSHMEM_INLINE bool copy_slot(const Ctx& ctx, const Slot& dest, size_t dest_offset,
                               const Slot& source, size_t source_offset, size_t bytes) {
  const bool puts = source.pe() == ctx.my_pe();
  if (!internal::admit(ctx, source, source_offset, bytes) ||
      !internal::admit(ctx, dest, dest_offset, bytes, !puts))
    return false;
  if (puts) {
    put_slot<Group>(ctx, dest, dest_offset, source.data() + source_offset, bytes);
  } else {
    get_slot<Group>(ctx, dest.data() + dest_offset, source, source_offset, bytes);
  }
  internal::count_one<Group>(
      ctx, puts ? &internal::state_of(source)->sent : &internal::state_of(dest)->received,
      ctx.my_pe());
  return true;
}

// Waits until the caller's own slot has sent and received at least that many messages in all.
template <class Group = Thread, class Ctx>
ROCSHMEM_INLINE bool wait_slot(const Ctx& ctx, const Slot& slot, uint64_t sent, uint64_t received) {
  return internal::admit(ctx, slot, 0, 0, true) &&
         wait_until<Group>(ctx, &internal::state_of(slot)->sent, Cmp::Ge, sent) &&
         wait_until<Group>(ctx, &internal::state_of(slot)->received, Cmp::Ge, received);
}

// Has the window's next fence destroy any PE's slot. Until then it works as before.
template <class Ctx>
ROCSHMEM_INLINE bool destroy_slot(const Ctx& ctx, const Slot& slot) {
  if (!internal::admit(ctx, slot, 0, 0)) return false;
  signal_set(ctx, &internal::state_of(slot)->doomed, 1, slot.pe());
  return true;
}

}  // namespace rocshmem::blocks

#include "../detail/restore_macros.hpp"
