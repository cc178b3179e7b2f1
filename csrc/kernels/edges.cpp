#include "kernels/edges.hpp"

#include "kernels/simd.hpp"

namespace sf {
namespace {

constexpr int kFilterVectors = kEdgeFilters / kLanes, kMapVectors = kEdgeMaps / kLanes;
constexpr float kParities[kEdgeFilters] = {1, 1, 1, 1, 1, 1, 1, 1, -1, -1, -1, -1, -1, -1, -1, -1};

void take_roots(float* pixels, Index count, float black) {
  for (Index i = 0; i < count; i += kLanes) {
    store(pixels + i, simd::sqrt(simd::max(load(pixels + i) - black, Floats(0.0f))));
  }
}

// The lanes are the filters, so the maps come out in the order in which they are pooled.
void respond(const EdgeRow& row, float* maps) {
  constexpr int kBlocks = kFilterVectors > 2 ? 1 : 2;
  const Floats zero(0.0f), parities = load(kParities);
  for (Index block = 0; block < row.blocks; block += kBlocks) {
    Floats sums[2 * kBlocks][kFilterVectors];
    SF_UNROLL
    for (int i = 0; i < 2 * kBlocks * kFilterVectors; ++i) {
      sums[i / kFilterVectors][i % kFilterVectors] = zero;
    }
    const float* centres[2 * kBlocks];
    SF_UNROLL
    for (int i = 0; i < 2 * kBlocks; ++i) {
      centres[i] = row.pixels + (block + i / 2) * row.side + i % 2 * row.side / 2 * (row.pitch + 1);
    }
    for (Index pair = 0; pair < row.pairs; ++pair) {
      const Index offset = row.offsets[pair];
      SF_UNROLL
      for (int i = 0; i < 2 * kBlocks; ++i) {
        const Floats a(centres[i][offset]), b(centres[i][-offset]);
        SF_UNROLL
        for (int v = 0; v < kFilterVectors; ++v) {
          const Floats both = kFilterVectors == 1      ? simd::fma(b, parities, a)
                              : 2 * v < kFilterVectors ? a + b
                                                       : a - b;
          const Floats weights = load(row.weights + pair * kEdgeFilters + v * kLanes);
          sums[i][v] = simd::fma(both, weights, sums[i][v]);
        }
      }
    }
    SF_UNROLL
    for (int i = 0; i < kBlocks * kFilterVectors; ++i) {
      const int own = i / kFilterVectors, v = i % kFilterVectors;
      const Floats a = sums[2 * own][v], b = sums[2 * own + 1][v];
      const Floats positive = simd::max(a, zero) + simd::max(b, zero);
      float* to = maps + (block + own) * kEdgeMaps + v * kLanes;
      store(to, positive);
      store(to + kEdgeFilters, positive - (a + b));
    }
  }
}

void pool(const float* maps, const float* weights, Index length, Index term_pitch, Index count,
          Index cell_pitch, float* cells) {
  for (Index cell = 0; cell < count; ++cell, maps += cell_pitch, cells += kEdgeMaps) {
    Floats sums[kMapVectors];
    SF_UNROLL
    for (int v = 0; v < kMapVectors; ++v) sums[v] = Floats(0.0f);
    for (Index term = 0; term < length; ++term) {
      const Floats weight(weights[term]);
      SF_UNROLL
      for (int v = 0; v < kMapVectors; ++v) {
        sums[v] = simd::fma(load(maps + term * term_pitch + v * kLanes), weight, sums[v]);
      }
    }
    SF_UNROLL
    for (int v = 0; v < kMapVectors; ++v) store(cells + v * kLanes, sums[v]);
  }
}

void normalize(const float* cells, Index count, float floor, float* results, Index pitch) {
  for (Index cell = 0; cell < count; ++cell, cells += kEdgeMaps, results += pitch) {
    Floats total(0.0f);
    SF_UNROLL
    for (int v = 0; v < kMapVectors; ++v) total += load(cells + v * kLanes);
    const Floats gain(1 / (simd::reduce_add(total) / kEdgeMaps + floor));
    SF_UNROLL
    for (int v = 0; v < kMapVectors; ++v) {
      store(results + v * kLanes, simd::sqrt(load(cells + v * kLanes) * gain));
    }
  }
}

void halve(const float* pixels, Index pitch, Index count, float* __restrict scratch,
           float* __restrict half) {
  for (Index x = 0; x < 2 * count + 2; ++x) {
    scratch[x] =
        pixels[x] + pixels[x + 3 * pitch] + 3 * (pixels[x + pitch] + pixels[x + 2 * pitch]);
  }
  for (Index x = 0; x < count; ++x) {
    const float* from = scratch + 2 * x;
    half[x] = (from[0] + from[3] + 3 * (from[1] + from[2])) * (1.0f / 64);
  }
}

}  // namespace

SF_DEFINE_KERNELS(EdgeKernels, take_roots, respond, pool, normalize, halve)

}  // namespace sf
