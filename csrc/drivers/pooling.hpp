// Pools maps over grids of separable, weighted windows: pyramids and Gaussian grids alike.
#pragma once

#include <vector>

#include "drivers/images.hpp"
#include "drivers/team.hpp"
#include "kernels/pooling.hpp"

namespace sf {

// One cell for each pair of a row window and a column window, in row-major order.
struct Level {
  Windows rows, columns;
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
constexpr Index kWidestMapTile = 128;

// Folds a tile into `totals`, which has one row a cell, at the tile's pitch.
void pool_tile(const Pooling& pooling, const MapTile& tile, float* totals);

// Each of `planes` is one map, as a single row. `pooled` is (planes, cells).
void pool_planes(const Team& team, const Pooling& pooling, const ImageBatch& planes, Index width,
                 float* pooled);

}  // namespace sf
