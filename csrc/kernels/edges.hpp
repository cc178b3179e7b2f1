// The strength of lines and edges in every direction, which the anomaly detector looks at.
#pragma once

#include "kernels/isa.hpp"

namespace sf {

// Half of the filters are even about their centre and half are odd, so opposite taps share one
// multiplication. Each filter gives two maps: its positive responses and its negative ones.
constexpr Index kEdgeFilters = 16, kEdgeMaps = 2 * kEdgeFilters;

// A row of square blocks. The filters are smooth enough to be applied only at two pixels on each
// block's diagonal, which are half its side apart.
struct EdgeRow {
  const float* pixels;  // the first block's first such pixel
  Index pitch, blocks;  // blocks are computed in pairs
  Index side;
  const Index* offsets;  // from a filter's centre to one tap of each opposite pair
  const float* weights;  // [pair][filter]
  Index pairs;
};

struct EdgeKernels {
  // Replaces whole vectors of pixels by the roots of their heights above `black`.
  void (*take_roots)(float* pixels, Index count, float black);
  // Writes [block][map]: the sums over each block's two pixels.
  void (*respond)(const EdgeRow& row, float* maps);
  // Pools `count` cells of maps. Cell i weighs `length` terms, `term_pitch` apart, from
  // `cell_pitch * i` on.
  void (*pool)(const float* maps, const float* weights, Index length, Index term_pitch, Index count,
               Index cell_pitch, float* cells);
  // Replaces each cell's maps by the roots of map / (their mean + floor), `pitch` apart.
  void (*normalize)(const float* cells, Index count, float floor, float* results, Index pitch);
  // Writes one row of an image at half the size, from 4 rows of 2 * count + 2 pixels under the
  // weights (1, 3, 3, 1) / 8. `scratch` holds one such row.
  void (*halve)(const float* pixels, Index pitch, Index count, float* scratch, float* half);
};
SF_DECLARE_KERNELS(EdgeKernels);

}  // namespace sf
