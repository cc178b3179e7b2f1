// The positive activations of one hidden unit, against rows of a dense matrix, one per sample.
#pragma once

#include "kernels/isa.hpp"

namespace sf {

// An activation, and where its sample's row starts.
struct Activations {
  const std::int32_t* rows;
  const float* values;
  Index count;
};

// Rows and vectors have `width` values, a multiple of kMaxLanes.
struct SparseUnitKernels {
  // Lists the positive responses, may write kMaxLanes entries more, and adds them to `sum`.
  Index (*list_positive)(const float* responses, Index count, Index pitch, std::int32_t* rows,
                         float* values, double* sum);
  // row += value * vector
  void (*scatter)(Activations activations, const float* vector, Index width, float* matrix);
  // vector += value * row
  void (*gather)(Activations activations, const float* matrix, Index width, float* vector);
  // The same, and products[i] = row · other + offset.
  void (*gather_and_project)(Activations activations, const float* matrix, Index width,
                             float* vector, const float* other, float offset, float* products);
};
SF_DECLARE_KERNELS(SparseUnitKernels);

}  // namespace sf
