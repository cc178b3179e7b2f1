// Elementwise steps before and after a matrix product.
#pragma once

#include "kernels/isa.hpp"

namespace sf {

struct TotalKernels {
  void (*subtract)(float* values, const float* others, Index count);
  // Adds the values to the totals or, with `overwrite`, starts the totals from them.
  void (*add)(const float* values, Index count, bool overwrite, double* totals);
  // maxima -> max(maxima, values * gain).
  void (*raise_maxima)(const double* values, Index count, double gain, double* maxima);
};
SF_DECLARE_KERNELS(TotalKernels);

}  // namespace sf
