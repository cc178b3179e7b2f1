// Pools maps over grids of separable, weighted windows: pyramids and Gaussian grids alike.
#pragma once

#include <vector>

#include "drivers/image/images.hpp"
#include "drivers/runtime/team.hpp"
#include "kernels/pooling.hpp"

namespace sf {

// The part of one window that lies in some range.
struct Overlap {
  Index window, first, count;
  const float* weights;
};

struct WindowAxis : Windows {
  // Visits each window's part of [begin, end), without the weights of zero at its ends.
  template <class Visit>
  void for_each_overlap(Index begin, Index end, Visit visit) const {
    Index w = std::upper_bound(starts, starts + count, begin - length) - starts;
    for (; w < count && starts[w] < end; ++w) {
      const Index origin = w * length - starts[w];
      Index first = std::max(begin, starts[w]), last = std::min(end, starts[w] + length) - 1;
      while (first < last && weights[origin + first] == 0) ++first;
      while (first < last && weights[origin + last] == 0) --last;
      visit(Overlap{w, first, last + 1 - first, weights + (origin + first)});
    }
  }
};

// One cell for each pair of a row window and a column window, in row-major order.
struct Level {
  WindowAxis rows, columns;
};

struct Pooling {
  std::vector<Level> levels;
  bool takes_maximum;

  Index cells() const;
  const Reduction& reduction() const;
};

// The maps of a tile, one row of `maps` values a position. A value counts as
// (value - offset) * gain, where these two, if given, are planes that are `plane_width` wide.
struct MapTile {
  Rect place;
  const float* values;
  Index maps, pitch;
  const float *offsets, *gains;
  Index plane_width;
};
constexpr Index kMaxMapTileWidth = 128, kMaxMapTileHeight = 32;

// Folds a tile into `totals`, which has one row per cell, at the tile's pitch.
void pool_tile(const Pooling& pooling, const MapTile& tile, float* totals);

// Pools each channel of each image; `pooled` is (images, channels, cells). An image that is not
// `width` wide is a single row, which holds all the rows of a map.
void pool_planes(const Team& team, const Pooling& pooling, const ImageBatch& images, Index width,
                 float* pooled);

}  // namespace sf
