// The steps on one patch before and after filtering. Each function works in place.
#pragma once

#include "kernels/isa.hpp"

namespace sf {

// The mean and variance of one position's values over all maps.
struct MeanAndVariance {
  float mean, variance;
};

struct CodingKernels {
  // x -> (x - mean) * gain, with the gains 1 / sqrt(variance + floor), for contiguous patches.
  void (*normalize)(float* patches, Index count, Index size, float floor, float* gains);
  // Only the gains, for `count` patches that start at neighbouring pixels. Whole vectors are read
  // and written.
  void (*patch_gains)(const float* pixels, const Index* offsets, Index size, Index count,
                      float floor, float* gains);
  float (*squared_norm)(const float* values, Index count);
  // The first index of the minimum.
  Index (*argmin)(const float* values, Index count);

  // r -> max(r, slope r).
  MeanAndVariance (*rectify)(float* responses, Index count, float slope);
  // r -> max(r - threshold, 0), followed by max(-r - threshold, 0), in each of some rows.
  void (*split)(float* responses, Index rows, Index pitch, Index count, float threshold);
  // With the distances d = sqrt(r + squared_norm), r -> max(mean d - d, 0).
  void (*triangle)(float* responses, Index count, float squared_norm);
  // r -> norm cos(r / norm), followed by norm sin(r / norm).
  void (*cosine)(float* responses, Index count, float squared_norm);
};
SF_DECLARE_KERNELS(CodingKernels);

}  // namespace sf
