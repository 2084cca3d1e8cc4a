// Ending the whole job from a kernel.
#pragma once

#include "context.hpp"
#include "detail/health.hpp"

namespace rocshmem {

// Ends every PE, whatever it is doing, with `status`. It returns, and so do all waits from now on:
// the caller should leave its kernel.
template <class Ctx>
ROCSHMEM_INLINE void global_exit(const Ctx& ctx, int status) {
  detail::report(detail::state_of(ctx.data), abi::Problem::Exit, abi::Operation::Wait, ctx.my_pe(),
                 nullptr, static_cast<uint32_t>(status), 0);
}

}  // namespace rocshmem
