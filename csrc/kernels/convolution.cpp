#include "kernels/convolution.hpp"

#include "kernels/simd.hpp"

namespace sf {
namespace {

// A register tile holds the responses of up to this many filters.
constexpr int kTileFilters = kRegisters / 4;

// The vectors of pixels in a tile: enough to hide the latency, with registers left for the inputs.
constexpr int tile_vectors(int filters) { return lesser((kRegisters - 1) / (filters + 1), 6); }

// Sums for bits are kept negated. A sum that starts at +0 never rounds to -0 from an exact zero, so
// its sign bit is then "response > 0".
SF_INLINE Floats accumulate(MapOutput, Floats weight, Floats pixels, Floats sum) {
  return simd::fma(weight, pixels, sum);
}
SF_INLINE Floats accumulate(BitOutput, Floats weight, Floats pixels, Floats sum) {
  return simd::fnma(weight, pixels, sum);
}

SF_INLINE Words push_sign(Words bits, Floats sum) {
  return (bits >> 1) | (simd::bitwise_cast<std::uint32_t>(sum) & Words(0x80000000u));
}

SF_INLINE void write_bits(BitOutput output, Index at, Words bits) {
  bits = bits >> (31 - output.top_bit);
  store(output.codes + at, output.overwrite ? bits : bits | load(output.codes + at));
}

SF_INLINE void write_map(MapOutput output, Index filter, Index at, Floats sum) {
  const Floats mask = simd::bitwise_cast<float>(load(output.mask + at));
  store(output.planes + filter * output.plane_stride + at, sum & mask);
}

SF_INLINE MapOutput skip_filters(MapOutput output, Index count) {
  return {output.planes + count * output.plane_stride, output.plane_stride, output.mask};
}
SF_INLINE BitOutput skip_filters(BitOutput output, Index count) {
  return {output.codes, output.top_bit - int(count), output.overwrite && count == 0};
}

template <int kFilters, class Output>
void run_tap_tiles(TapPass pass, Positions positions, Output output) {
  constexpr int kVectors = tile_vectors(kFilters);
  static_assert(kVectors <= kSparePositions);
  for (Index first = 0; first < positions.count; first += kVectors) {
    const std::int32_t* starts = positions.starts + first;
    const float* corners[kVectors];
    Floats sums[kVectors][kFilters];
    SF_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      corners[v] = pass.planes + starts[v];
      SF_UNROLL
      for (int f = 0; f < kFilters; ++f) sums[v][f] = Floats(0.0f);
    }
    Index tap = 0;
    do {
      const Index offset = pass.offsets[tap];
      Floats pixels[kVectors];
      SF_UNROLL
      for (int v = 0; v < kVectors; ++v) pixels[v] = in_register(load(corners[v] + offset));
      SF_UNROLL
      for (int f = 0; f < kFilters; ++f) {
        const Floats weight(pass.weights[tap * kPassWidth + f]);
        SF_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          sums[v][f] = accumulate(output, weight, pixels[v], sums[v][f]);
        }
      }
    } while (++tap < pass.taps);
    SF_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const Index at = corners[v] - pass.planes;
      if constexpr (std::is_same_v<Output, BitOutput>) {
        Words bits(0);
        SF_UNROLL
        for (int f = kFilters - 1; f >= 0; --f) bits = push_sign(bits, sums[v][f]);
        write_bits(output, at, bits);
      } else {
        SF_UNROLL
        for (int f = 0; f < kFilters; ++f) write_map(output, f, at, sums[v][f]);
      }
    }
  }
}

template <class Output>
void run_taps(TapPass pass, Positions positions, Output output) {
  for (Index first = 0; first < pass.filters; first += kTileFilters) {
    TapPass part = pass;
    part.weights += first;
    with_constant<kTileFilters>(pass.filters - first, [&](auto filters) {
      run_tap_tiles<filters()>(part, positions, skip_filters(output, first));
    });
  }
}

template <class Output>
void run_columns(ColumnPass pass, Positions positions, Output output) {
  constexpr int kVectors = kRegisters / 4;
  static_assert(kVectors <= kSparePositions);
  for (Index first = 0; first < positions.count; first += kVectors) {
    const float* corners[kVectors];
    Words bits[kVectors];
    SF_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      corners[v] = pass.planes + positions.starts[first + v];
      bits[v] = Words(0);
    }
    for (Index f = pass.filters - 1; f >= 0; --f) {
      Index offset = pass.offsets[f];
      Floats tops[kVectors], sums[kVectors];
      SF_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        tops[v] = load(corners[v] + offset);
        sums[v] = accumulate(output, Floats(pass.weights[f]), tops[v], Floats(0.0f));
      }
      for (Index tap = 1; tap < pass.taps; ++tap) {
        const Floats weight(pass.weights[tap * kPassWidth + f]);
        offset += pass.pitch;
        SF_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          sums[v] = accumulate(output, weight, load(corners[v] + offset) - tops[v], sums[v]);
        }
      }
      SF_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        if constexpr (std::is_same_v<Output, BitOutput>) {
          bits[v] = push_sign(bits[v], sums[v]);
        } else {
          write_map(output, f, corners[v] - pass.planes, sums[v]);
        }
      }
    }
    if constexpr (std::is_same_v<Output, BitOutput>) {
      SF_UNROLL
      for (int v = 0; v < kVectors; ++v) write_bits(output, corners[v] - pass.planes, bits[v]);
    }
  }
}

// Rounds the count up to whole vectors.
void subtract(const float* a, const float* b, float* difference, Index count) {
  for (Index i = 0; i < count; i += kLanes) store(difference + i, load(a + i) - load(b + i));
}

}  // namespace

SF_DEFINE_KERNELS(ConvolutionKernels, kLanes, subtract, run_taps<MapOutput>, run_taps<BitOutput>,
                  run_columns<MapOutput>, run_columns<BitOutput>)

}  // namespace sf
