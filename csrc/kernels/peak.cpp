#include "kernels/peak.hpp"

#include "kernels/simd.hpp"

namespace sf {
namespace {

double multiply_add(Index rounds, float* value) {
  constexpr int kChains = kRegisters * 3 / 4;
  const Floats factor(*value), term(*value * 0.5f);
  Floats chains[kChains];
  SF_UNROLL
  for (int i = 0; i < kChains; ++i) chains[i] = Floats(*value + i);
  for (Index round = 0; round < rounds; ++round) {
    SF_UNROLL
    for (int i = 0; i < kChains; ++i) chains[i] = simd::fma(chains[i], factor, term);
  }
  Floats total(0.0f);
  SF_UNROLL
  for (int i = 0; i < kChains; ++i) total += chains[i];
  *value = simd::reduce_add(total);
  return double(rounds) * kChains * kLanes;
}

}  // namespace

SF_DEFINE_KERNELS(PeakKernels, multiply_add)

}  // namespace sf
