// Sums of products of shifted planes, lane by lane, in float64: the inner loop of patch moments.
#pragma once

#include "kernels/isa.hpp"

namespace sf {

struct Offsets {
  const Index* values;
  Index count;
};

struct ProductKernels {
  Index lanes;
  // sums[a][b][lane] += planes[p + left[a] + lane] * planes[p + right[b] + lane] for each anchor p.
  void (*add_products)(const double* planes, Offsets anchors, Offsets left, Offsets right,
                       double* sums);
  // sums[lane] += planes[p + lane] for each anchor p.
  void (*add_values)(const double* planes, Offsets anchors, double* sums);
};
SF_DECLARE_KERNELS(ProductKernels);

}  // namespace sf
