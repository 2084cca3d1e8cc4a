// The kernel behind `rocshmem::blocks`. The plan says how large an element is.
#include <rocshmem/blocks/halo.hpp>

using namespace rocshmem;

// Either field may be null, which leaves out its step.
extern "C" __global__ void rocshmem_halo(Context<> ctx, blocks::Halo<char> halo, const char* source,
                                         char* dest) {
  if (source != nullptr && !blocks::send_halo(ctx, halo, source)) return;
  if (dest != nullptr) blocks::receive_halo(ctx, halo, dest);
}
