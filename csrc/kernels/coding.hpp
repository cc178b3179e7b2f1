// What happens to one patch before and after it meets the filters. Each function works in place.
#pragma once

#include "kernels/isa.hpp"

namespace sf {

// The mean and variance of one position's values over all maps.
struct Spread {
  float mean, variance;
};

struct CodingKernels {
  // x -> (x - mean) * gain, with the gains 1 / sqrt(variance + floor), for contiguous patches.
  void (*normalize)(float* patches, Index count, Index size, float floor, float* gains);
  float (*squared_norm)(const float* values, Index count);
  // The first index of the least value.
  Index (*least)(const float* values, Index count);

  // r -> max(r, slope r).
  Spread (*rectify)(float* responses, Index count, float slope);
  // r -> max(r - threshold, 0), followed by max(-r - threshold, 0).
  void (*split)(float* responses, Index count, float threshold);
  // With the distances d = sqrt(r + squared_norm), r -> max(mean d - d, 0).
  void (*triangle)(float* responses, Index count, float squared_norm);
  // r -> norm cos(r / norm), followed by norm sin(r / norm).
  void (*cosine)(float* responses, Index count, float squared_norm);
};
SF_DECLARE_KERNELS(CodingKernels);

}  // namespace sf
