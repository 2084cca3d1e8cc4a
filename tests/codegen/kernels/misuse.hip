// It compiles as it stands, and must not with any one of these macros defined.
#include <rocshmem/device.hpp>

using namespace rocshmem;

extern "C" __global__ void misuse(Context<> ctx, int32_t* integer, float* real) {
  atomic_or(ctx, integer, 1, 0);
  atomic_add(ctx, real, 1, 0);
#if defined(OTHER_POLICY)
  const Context<IpcOff, NetworkOff> other{ctx.data};
  p(other, integer, 1, 0);
#elif defined(PEER_POINTER)
  *ptr(ctx, integer, 0) = 1;
#elif defined(NARROW_ATOMIC)
  atomic_add(ctx, reinterpret_cast<int16_t*>(integer), 1, 0);
#elif defined(BITWISE_FLOAT)
  atomic_or(ctx, real, 1, 0);
#elif defined(BITWISE_FLOAT_REDUCTION)
  reduce(ctx, real, real, 1, Xor{});
#endif
}
