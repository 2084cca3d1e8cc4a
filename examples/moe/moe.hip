// Rounds of dispatch, experts and combine, all in one launch. Each round's output is the next
// one's input, so an error in any round shows in the last.
#include "api.hpp"
#include "exchange.hpp"

using namespace rocshmem;

// `bias` in routing.rs.
__device__ float bias(uint32_t expert) { return (static_cast<float>(expert % 17) - 8) / 16; }

extern "C" __global__ void __launch_bounds__(1024)
    moe_rounds(moe::Rocshmem api, moe::Layer layer, uint32_t rounds) {
  const auto expert = [&](uint32_t number, moe::Piece* token) {
    for (uint32_t i = Wave::rank(); i < layer.pieces; i += Wave::size()) {
      moe::Piece piece = token[i];
      for (uint32_t& pair : piece.pairs) {
        pair =
            moe::pair_of(bias(number) - moe::low_half(pair), bias(number) - moe::high_half(pair));
      }
      token[i] = piece;
    }
  };
  for (uint32_t done = 0; done < rounds; ++done) {
    const moe::Round<moe::Rocshmem> round{api, layer, done + 1};
    round.dispatch();
    if (!round.answer(expert) || !round.combine()) return;
  }
}
