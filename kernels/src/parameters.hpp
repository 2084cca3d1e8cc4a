// Leaves the types of a kernel's parameters in its image, as RunTimeCode::code describes them.
// parameters.rs appends this to a source, and then one ROCSHMEM_DESCRIBE for each kernel.
#include <rocshmem/detail/hide_macros.hpp>
#include <rocshmem/device.hpp>
#include <type_traits>

namespace rocshmem::described {

template <class T>
inline constexpr char KIND = std::is_same_v<T, bool>                      ? 'b'
                             : std::is_same_v<T, Context<>>               ? 'c'
                             : std::is_const_v<std::remove_pointer_t<T>>  ? 'r'
                             : std::is_pointer_v<T>                       ? 'p'
                             : std::is_floating_point_v<T>                ? 'f'
                             : std::is_unsigned_v<T>                      ? 'u'
                             : std::is_integral_v<T> || std::is_enum_v<T> ? 'i'
                                                                          : '?';

// What a pointer points to, if that is a number. Any other type may be incomplete.
template <class T, class Pointee = std::remove_cv_t<std::remove_pointer_t<T>>>
using Number = std::conditional_t<std::is_arithmetic_v<Pointee>, Pointee, char[1]>;

struct Parameter {
  char kind;
  unsigned char size[2];
  char pointee_kind;
  unsigned char pointee_size;
};

template <size_t label_bytes, class Kernel>
struct Parameters;

template <size_t label_bytes, class... T>
struct Parameters<label_bytes, void(T...)> {
  char label[label_bytes];
  Parameter parameters[sizeof...(T) + 1] = {
      {KIND<T>, {sizeof(T) % 256, sizeof(T) / 256}, KIND<Number<T>>, sizeof(Number<T>)}..., {}};
};

}  // namespace rocshmem::described

#include <rocshmem/detail/restore_macros.hpp>

#define ROCSHMEM_LABEL(name) "rocshmem parameters of " #name
#define ROCSHMEM_DESCRIBE(name)                                                           \
  __constant__ __attribute__((                                                            \
      used)) rocshmem::described::Parameters<sizeof ROCSHMEM_LABEL(name), decltype(name)> \
      rocshmem_parameters_##name = {ROCSHMEM_LABEL(name)};
