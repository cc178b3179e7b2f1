#include "kernels/words.hpp"

#include "kernels/tap_tiles.hpp"

namespace sf {
namespace {

float largest_step(const float* plane, Index pitch, Index count) {
  Floats across(0.0f), down(0.0f);
  SF_UNROLL_BY(2)
  for (Index i = 0; i < count; i += kLanes) {
    const Floats here = in_register(load(plane + i));
    across = simd::max(across, simd::abs(load(plane + i + 1) - here));
    down = simd::max(down, simd::abs(load(plane + i + pitch) - here));
  }
  return simd::reduce_max(simd::max(across, down));
}

void round(const float* plane, Positions positions, float gain, std::int32_t* levels) {
  for (Index i = 0; i < positions.count; ++i) {
    const Index at = positions.starts[i];
    store(levels + at, simd::nearbyint_as_int(load(plane + at) * Floats(gain)));
  }
}

// Every step fits its byte, so one subtraction of whole words takes all four.
void pack(const std::int32_t* levels, Index offset, Index stride, Positions positions,
          std::int32_t* words) {
  for (Index i = 0; i < positions.count; ++i) {
    const Index at = positions.starts[i];
    const auto level = [&](int k) {
      return simd::bitwise_cast<std::uint32_t>(load(levels + (at + offset + k * stride)));
    };
    const UInts middle = level(1) + (level(2) << 8) + (level(3) << 16);
    const UInts steps = (middle + (level(4) << 24)) - (level(0) + (middle << 8));
    store(words + at, simd::bitwise_cast<std::int32_t>(steps + UInts(0x80808080u)));
  }
}

}  // namespace

SF_DEFINE_KERNELS(WordKernels, largest_step, round, pack, run_taps<std::int32_t, MapOutput>,
                  run_taps<std::int32_t, BitOutput>)

}  // namespace sf
