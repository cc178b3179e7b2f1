// Bilinear resampling under an affine map.
#pragma once

#include "drivers/runtime/team.hpp"

namespace sf {

// `count` float planes, one after another.
template <class T>
struct Planes {
  T* data;
  Index count, height, width;
};

// `matrix` is 2×3, and takes a point (y, x, 1) of `to` to its source in `from`. Pixel i spans
// [i, i + 1). Beyond the borders, the nearest pixel is read.
void warp(const Team& team, Planes<const float> from, const double* matrix, Planes<float> to);

}  // namespace sf
