// The kernels of the expert exchange. On a GPU a block has MOST_THREADS in one dimension. On the
// CPU it has one thread, or whole waves. Each may start before its stream's last has ended.
#include "combine.hpp"
#include "dispatch.hpp"
#include "low_latency.hpp"
#include "plan.hpp"

using namespace rocshmem;
using namespace rocshmem::experts;

// A block has a multiprocessor to itself, and so may use all of its registers.
#define KERNEL(name, ...)                                                                  \
  extern "C" __global__ void __launch_bounds__(MOST_THREADS, 1)                            \
      name(const Team<> team, const Links links, const Terms terms, const Packing packing, \
           u32 tokens, __VA_ARGS__)

// These two are spelled as C++ symbols are, since programs for DeepEP look for `::dispatch` and
// `::combine` in a profile.
// NOLINTBEGIN(bugprone-reserved-identifier)
KERNEL(_ZN7experts11low_latency8dispatchE, u32 steps, const int64_t* choices, u32* route,
       int64_t* waited, const char* x, char* out, u32* scales, u32* counts, u32* statistics) {
  vendor::await_earlier_kernels();
  Channel channel(team, links, terms);
  const LowLatency call{channel, terms, packing, tokens, choices, route};
  const bool is_sound = channel.run(
      steps, Reach::Relays, waited, [&] { call.send_tokens(x); },
      [&] { call.receive_tokens(out, scales, counts, statistics); });
  if (!is_sound) call.clear_counts(counts);
}

KERNEL(_ZN7experts11low_latency7combineE, u32 steps, const int64_t* choices, u32* route,
       int64_t* waited, const char* x, char* out, const float* weights) {
  vendor::await_earlier_kernels();
  Channel channel(team, links, terms);
  channel.follow(*route);
  const LowLatency call{channel, terms, packing, tokens, choices, route};
  const bool keeps_own = steps == (SEND | RECEIVE);
  const bool is_sound = channel.run(
      steps, Reach::All, waited, [&] { call.send_answers(x, keeps_own); },
      [&] { call.sum_answers(x, keeps_own, out, weights); });
  if (!is_sound) call.spoil_sums(out);
}
// NOLINTEND(bugprone-reserved-identifier)

KERNEL(experts_layout, const int64_t* choices, uint8_t* goes_to, u32* member_counts,
       u32* expert_counts) {
  vendor::await_earlier_kernels();
  static_cast<void>(links), static_cast<void>(packing);
  lay_out(team, terms, tokens, choices, goes_to, member_counts, expert_counts);
}

KERNEL(experts_plan, const uint8_t* goes_to, const u32* expert_counts, u32* places, u32* summary) {
  vendor::await_earlier_kernels();
  static_cast<void>(packing);
  Channel channel(team, links, terms);
  plan(channel, terms, tokens, goes_to, expert_counts, places, summary);
}

KERNEL(experts_dispatch, u32 rows, const u32* places, const u32* summary, u32* origins, char* x,
       u32* scales, int64_t* choices, u32* weights, char* out, u32* out_scales,
       int64_t* out_choices, u32* out_weights) {
  vendor::await_earlier_kernels();
  Channel channel(team, links, terms);
  Dispatch{{channel, terms, packing, tokens, rows, places, summary, origins}}.run(
      {x, scales, choices, weights}, {out, out_scales, out_choices, out_weights});
}

KERNEL(experts_combine, u32 rows, const u32* places, const u32* summary, u32* origins, char* x,
       u32* weights, char* out, u32* out_weights, const char* bias, const char* other_bias) {
  vendor::await_earlier_kernels();
  Channel channel(team, links, terms);
  Combine{{channel, terms, packing, tokens, rows, places, summary, origins},
          {x, nullptr, nullptr, weights},
          {out, nullptr, nullptr, out_weights},
          {bias, other_bias}}
      .run();
}
