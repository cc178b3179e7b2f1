// The register tile that every convolution kernel is made of. Only kernel sources include this.
#pragma once

#include "kernels/convolution.hpp"
#include "kernels/simd.hpp"

namespace sf {
namespace {

// A register tile holds the responses of up to this many filters.
constexpr int kTileFilters = kRegisters / 4;

// The vectors of pixels in a tile: enough to hide the latency, with registers left for the inputs.
constexpr int tile_vectors(int filters) { return lesser((kRegisters - 1) / (filters + 1), 8); }

SF_INLINE Floats multiply_add(Floats weight, Floats pixels, Floats sum) {
  return simd::fma(weight, pixels, sum);
}
SF_INLINE Ints multiply_add(Ints weights, Ints pixels, Ints sum) {
  return add_byte_products(sum, pixels, weights);
}

// Calls `finish(v, sums)` with the responses of the filters at each of the `starts`.
template <int kFilters, int kVectors, class T, class Finish>
SF_INLINE void run_tile(const Taps<T>& pass, const std::int32_t* starts, Finish finish) {
  static_assert(kVectors <= kSparePositions);
  const T* corners[kVectors];
  Vector<T> sums[kVectors][kFilters];
  SF_UNROLL
  for (int v = 0; v < kVectors; ++v) corners[v] = pass.planes + starts[v];
  const auto apply = [&](Index tap, auto is_first) SF_INLINE_LAMBDA {
    const Index offset = pass.offsets[tap];
    Vector<T> pixels[kVectors];
    SF_UNROLL
    for (int v = 0; v < kVectors; ++v) pixels[v] = in_register(load(corners[v] + offset));
    SF_UNROLL
    for (int f = 0; f < kFilters; ++f) {
      const Vector<T> weight(pass.weights[tap * kPassWidth + f]);
      SF_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        if constexpr (!is_first) {
          sums[v][f] = multiply_add(weight, pixels[v], sums[v][f]);
        } else if constexpr (std::is_integral_v<T>) {
          sums[v][f] =
              multiply_add(weight, pixels[v], Ints(pass.weights[pass.taps * kPassWidth + f]));
        } else {
          sums[v][f] = weight * pixels[v];
        }
      }
    }
  };
  apply(0, std::true_type());
  for (Index tap = 1; tap < pass.taps; ++tap) apply(tap, std::false_type());
  SF_UNROLL
  for (int v = 0; v < kVectors; ++v) finish(v, sums[v]);
}

// Calls `run(filters, vectors, pass, first, count, output)`, whose first two are constants, on all
// the filters of a pass and on runs of whole tiles of positions.
template <class T, class Output, class Run>
SF_INLINE void cut_into_tiles(Taps<T> pass, Index positions, Output output, Run run) {
  for (; pass.filters > 0; pass.filters -= kTileFilters) {
    with_constant<kTileFilters>(pass.filters, [&](auto filters) {
      // A few positions left over get a narrower tile.
      constexpr int kWide = tile_vectors(filters()), kNarrow = kWide / 2;
      const Index rest = positions % kWide <= kNarrow ? positions % kWide : 0;
      run(filters, std::integral_constant<int, kWide>(), pass, 0, positions - rest, output);
      if (rest)
        run(filters, std::integral_constant<int, kNarrow>(), pass, positions - rest, rest, output);
    });
    pass.weights += kTileFilters;
    pass.slots += kTileFilters;
    if constexpr (std::is_same_v<Output, BitOutput>) output.overwrite = false;
  }
}

template <int kFilters, int kVectors, class T, class Output>
void run_tap_tiles(Taps<T> pass, Positions positions, Output output) {
  constexpr bool kBits = std::is_same_v<Output, BitOutput>;
  std::conditional_t<kBits, UInts, float*> targets[kFilters];
  for (int f = 0; f < kFilters; ++f) {
    if constexpr (kBits) {
      targets[f] = UInts(1u << (output.top_bit - pass.slots[f]));
    } else {
      targets[f] = output.planes + pass.slots[f] * output.plane_stride;
    }
  }
  for (Index first = 0; first < positions.count; first += kVectors) {
    const std::int32_t* starts = positions.starts + first;
    run_tile<kFilters, kVectors>(pass, starts, [&](int v, const Vector<T>* sums) SF_INLINE_LAMBDA {
      const Index at = starts[v];
      if constexpr (kBits) {
        UInts bits = output.overwrite ? UInts(0) : load(output.codes + at);
        Vector<T> threshold(0);
        if constexpr (std::is_same_v<T, float>) {
          if (output.thresholds) threshold = load(output.thresholds + at);
        }
        SF_UNROLL
        for (int f = 0; f < kFilters; ++f)
          bits = set_where_above(bits, targets[f], sums[f], threshold);
        store(output.codes + at, bits);
      } else {
        const Floats mask = simd::bitwise_cast<float>(load(output.mask + at));
        SF_UNROLL
        for (int f = 0; f < kFilters; ++f)
          store(targets[f] + at, simd::batch_cast<float>(sums[f]) & mask);
      }
    });
  }
}

template <class T, class Output>
void run_taps(Taps<T> all, Positions positions, Output all_output) {
  cut_into_tiles(
      all, positions.count, all_output,
      [&](auto filters, auto vectors, Taps<T> pass, Index first, Index count, Output output) {
        run_tap_tiles<filters(), vectors()>(pass, {positions.starts + first, count}, output);
      });
}

}  // namespace
}  // namespace sf
