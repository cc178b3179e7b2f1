#include "kernels/convolution.hpp"

#include "kernels/simd.hpp"

namespace sf {
namespace {

// A register tile holds the responses of up to this many filters.
constexpr int kTileFilters = kRegisters / 4;

// The vectors of pixels in a tile: enough to hide the latency, with registers left for the inputs.
constexpr int tile_vectors(int filters) { return lesser((kRegisters - 1) / (filters + 1), 8); }

template <int kFilters, int kVectors, class Output>
void run_tap_tiles(TapPass pass, Positions positions, Output output) {
  static_assert(kVectors <= kSparePositions);
  constexpr bool kBits = std::is_same_v<Output, BitOutput>;
  std::conditional_t<kBits, Words, float*> targets[kFilters];
  for (int f = 0; f < kFilters; ++f) {
    if constexpr (kBits) {
      targets[f] = Words(1u << (output.top_bit - pass.slots[f]));
    } else {
      targets[f] = output.planes + pass.slots[f] * output.plane_stride;
    }
  }
  for (Index first = 0; first < positions.count; first += kVectors) {
    const std::int32_t* starts = positions.starts + first;
    const float* corners[kVectors];
    Floats sums[kVectors][kFilters];
    SF_UNROLL
    for (int v = 0; v < kVectors; ++v) corners[v] = pass.planes + starts[v];
    const auto apply = [&](Index tap, auto is_first) SF_INLINE_LAMBDA {
      const Index offset = pass.offsets[tap];
      Floats pixels[kVectors];
      SF_UNROLL
      for (int v = 0; v < kVectors; ++v) pixels[v] = in_register(load(corners[v] + offset));
      SF_UNROLL
      for (int f = 0; f < kFilters; ++f) {
        const Floats weight(pass.weights[tap * kPassWidth + f]);
        SF_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          sums[v][f] = is_first ? weight * pixels[v] : simd::fma(weight, pixels[v], sums[v][f]);
        }
      }
    };
    apply(0, std::true_type());
    for (Index tap = 1; tap < pass.taps; ++tap) apply(tap, std::false_type());
    SF_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const Index at = corners[v] - pass.planes;
      if constexpr (kBits) {
        Words bits = output.overwrite ? Words(0) : load(output.codes + at);
        SF_UNROLL
        for (int f = 0; f < kFilters; ++f) bits = set_where_positive(bits, targets[f], sums[v][f]);
        store(output.codes + at, bits);
      } else {
        const Floats mask = simd::bitwise_cast<float>(load(output.mask + at));
        SF_UNROLL
        for (int f = 0; f < kFilters; ++f) store(targets[f] + at, sums[v][f] & mask);
      }
    }
  }
}

template <class Output>
void run_taps(TapPass pass, Positions positions, Output output) {
  for (; pass.filters > 0; pass.filters -= kTileFilters) {
    with_constant<kTileFilters>(pass.filters, [&](auto filters) {
      // A few positions left over get a narrower tile.
      constexpr int kWide = tile_vectors(filters()), kNarrow = kWide / 2;
      const Index rest = positions.count % kWide <= kNarrow ? positions.count % kWide : 0;
      const Index most = positions.count - rest;
      run_tap_tiles<filters(), kWide>(pass, {positions.starts, most}, output);
      if (rest) run_tap_tiles<filters(), kNarrow>(pass, {positions.starts + most, rest}, output);
    });
    pass.weights += kTileFilters;
    pass.slots += kTileFilters;
    if constexpr (std::is_same_v<Output, BitOutput>) output.overwrite = false;
  }
}

void subtract(const float* a, const float* b, float* difference, Index count) {
  SF_UNROLL_BY(4)
  for (Index i = 0; i < count; i += kLanes) store(difference + i, load(a + i) - load(b + i));
}

void take_steps(const float* plane, Index pitch, float* right, float* down, Index count) {
  SF_UNROLL_BY(2)
  for (Index i = 0; i < count; i += kLanes) {
    const Floats here = in_register(load(plane + i));
    store(right + i, load(plane + i + 1) - here);
    store(down + i, load(plane + i + pitch) - here);
  }
}

}  // namespace

SF_DEFINE_KERNELS(ConvolutionKernels, kLanes, subtract, take_steps, run_taps<MapOutput>,
                  run_taps<BitOutput>)

}  // namespace sf
