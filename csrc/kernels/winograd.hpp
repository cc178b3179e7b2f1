// The last step of Winograd's correlation: from products at eight points to rows of responses.
#pragma once

#include "kernels/isa.hpp"

namespace sf {

// These points and infinity. They come in pairs of opposite sign, which the kernel relies on.
constexpr Index kPoints = 8;
constexpr double kFinitePoints[kPoints - 1] = {0, 1, -1, 2, -2, 0.5, -0.5};

struct PointMatrix {
  float of[kPoints][kPoints];
};

// Each point's row holds the coefficients of the polynomial whose roots are the other points.
constexpr PointMatrix kPixelTransform = [] {
  PointMatrix transform{};
  for (Index point = 0; point < kPoints; ++point) {
    float* row = transform.of[point];
    row[0] = 1;
    for (Index root = 0; root < kPoints - 1; ++root) {
      if (root == point) continue;
      for (Index i = kPoints - 1; i >= 0; --i)
        row[i] = (i ? row[i - 1] : 0) - float(kFinitePoints[root]) * row[i];
    }
  }
  return transform;
}();

// responses[row][position][filter] = correlation * gains[row][position] + biases[filter]
struct Strip {
  const float* products;  // [point][position][filter]
  Index point_stride, product_pitch;
  Index rows, positions, filters;  // the filters are rounded up to whole vectors
  const float *gains, *biases;
  Index row_stride;  // in positions, of the gains and the responses
  float* responses;
  Index pitch;
};

struct WinogradKernels {
  // Prefetches the memory that `finish` will write for one position.
  void (*prepare)(const Strip& strip, Index position);
  void (*finish)(const Strip& strip);
};
SF_DECLARE_KERNELS(WinogradKernels);

}  // namespace sf
