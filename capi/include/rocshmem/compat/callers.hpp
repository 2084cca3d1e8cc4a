// Who makes a call, and how a kernel gets from a handle to a Context.
//
// calls.hpp and collectives.hpp write each operation once for a group of a kernel's threads, and
// once for the host. The first argument picks between them. roc/ and nv/ only give them the peers'
// names.
#pragma once

#include "library.hpp"
#include "types.hpp"

namespace rocshmem_compat {

constexpr Handle WORLD = 1;

// The host, which waits for the call or puts it on `stream`.
struct Host {
  const Stream* stream = nullptr;
};

// An untyped call counts bytes.
template <class T>
using Element = std::conditional_t<std::is_void_v<T>, unsigned char, T>;

// On overflow it gives a size that no heap has.
template <class T>
ROCSHMEM_BOTH size_t bytes_in(size_t count) {
  return count > SIZE_MAX / sizeof(Element<T>) ? SIZE_MAX : count * sizeof(Element<T>);
}

template <class To, class From>
ROCSHMEM_BOTH To bits_of(From value) {
  To bits{};
  __builtin_memcpy(static_cast<void*>(&bits), &value,
                   sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
  return bits;
}

}  // namespace rocshmem_compat

#if defined(ROCSHMEM_RUNTIME)
#include "unit.hpp"

namespace rocshmem_compat {

using Context = native::Context<>;
using native::Block;
using native::Thread;
using native::Wave;

// The threads of that group in a kernel.
template <class Group>
struct By {};

// The library keeps each team's default context at the start of the heap.
ROCSHMEM_INLINE Context context(Handle handle) {
  Context found = native::default_context();
  const Handle team = handle & UINT32_MAX;
  if (team != WORLD) found = reinterpret_cast<const Context*>(found.data.heap)[team];
  found.data.id = static_cast<uint32_t>(handle >> 32);
  return found;
}

// The type with T's bits that the device library knows, so that it is instantiated once for all.
template <class T>
using Word = native::detail::Word<T>;
template <class T>
using Number = std::conditional_t<
    std::is_floating_point_v<T>, T,
    std::conditional_t<
        std::is_integral_v<T>,
        std::conditional_t<std::is_signed_v<T>, std::make_signed_t<Word<T>>, Word<T>>,
        std::conditional_t<is_half<T>, native::Half, native::BFloat16>>>;

template <class T>
ROCSHMEM_INLINE Word<Element<T>>* words(const T* address) {
  return static_cast<Word<Element<T>>*>(const_cast<void*>(static_cast<const void*>(address)));
}

// Gives the default context to a module that the program has loaded itself. 0 is success.
inline int init_module(Module module) {
  const auto data = rocshmem_rs_module_context(abi::HASH, ROCSHMEM_NETWORK != 0);
  return write_variable(module, "rocshmem_module_context", &data, sizeof data) ? 0 : 1;
}

}  // namespace rocshmem_compat

#endif

#define ROCSHMEM_BY(Group) rocshmem_compat::By<rocshmem_compat::Group>()

// The expression for the side that is being compiled.
#if ROCSHMEM_DEVICE_PASS
#define ROCSHMEM_BY_SIDE(on_device, on_host) (on_device)
#else
#define ROCSHMEM_BY_SIDE(on_device, on_host) (on_host)
#endif

// One thread of either side.
#define ROCSHMEM_CALLER ROCSHMEM_BY_SIDE(ROCSHMEM_BY(Thread), rocshmem_compat::Host())

#define ROCSHMEM_UNPACK(...) __VA_ARGS__

namespace rocshmem_compat {

ROCSHMEM_BOTH int my_pe(Handle team) {
  return ROCSHMEM_BY_SIDE(team == 0 ? -1 : context(team).my_pe(), rocshmem_rs_my_pe(team));
}
ROCSHMEM_BOTH int n_pes(Handle team) {
  return ROCSHMEM_BY_SIDE(team == 0 ? -1 : context(team).n_pes(), rocshmem_rs_n_pes(team));
}
ROCSHMEM_BOTH int translate_pe(Handle from, int pe, Handle to) {
  return ROCSHMEM_BY_SIDE(native::translate_pe(context(from), pe, context(to)),
                          rocshmem_rs_translate_pe(from, pe, to));
}
ROCSHMEM_BOTH void* ptr(const void* address, int pe) {
  return ROCSHMEM_BY_SIDE(native::ptr(context(WORLD), const_cast<void*>(address), pe),
                          rocshmem_rs_ptr(address, pe));
}

// On the device it returns, and so do all waits from then on.
ROCSHMEM_BOTH void global_exit(int status) {
  ROCSHMEM_BY_SIDE(native::global_exit(context(WORLD), status), rocshmem_rs_global_exit(status));
}

// For the forms of init that return nothing.
inline void init_or_exit(Dialect dialect, const Meeting& meeting) {
  if (rocshmem_rs_init(dialect, &meeting) != 0) rocshmem_rs_fail(nullptr);
}

ROCSHMEM_BOTH void copy_name(char* dest, const char* name) {
  while ((*dest++ = *name++) != 0) {
  }
}

}  // namespace rocshmem_compat
