// A loop of nothing but multiply-adds: the peak that benchmarks compare the kernels with.
#pragma once

#include "kernels/isa.hpp"

namespace sf {

struct PeakKernels {
  // Returns the number of float32 multiply-adds done. `value` seeds them and takes their sum.
  double (*multiply_add)(Index rounds, float* value);
};
SF_DECLARE_KERNELS(PeakKernels);

}  // namespace sf
