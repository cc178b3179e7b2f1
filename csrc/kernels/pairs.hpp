// The sums over two rows from which their distance follows.
#pragma once

#include "kernels/isa.hpp"

namespace sf {

struct PairProducts {
  double ab, aa, bb;
};

struct PairKernels {
  PairProducts (*products)(const float* a, const float* b, Index count);
  // The sum of (a - b)² / (a + b), or NaN if a value is negative.
  double (*chi_square)(const float* a, const float* b, Index count);
};
SF_DECLARE_KERNELS(PairKernels);

}  // namespace sf
