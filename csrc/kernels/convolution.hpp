// Correlation on flattened, zero-padded planes. A filter is a list of taps, each a weight and an
// offset, so these loops know nothing of filter sizes, channels or image borders.
#pragma once

#include "kernels/isa.hpp"

namespace sf {

// Filters that one pass applies, and the stride of its weights.
constexpr Index kPassWidth = 8;
// A list of positions ends with this many repeats of its last entry, beyond its count.
constexpr Index kSparePositions = 8;

// Where in a plane each vector of outputs starts.
struct Positions {
  const std::int32_t* starts;
  Index count;
};

// Filters that all read the same taps.
template <class T>
struct Taps {
  const T* planes;
  const Index* offsets;  // one per tap
  const T* weights;      // [tap][kPassWidth]
  const int* slots;      // where each filter's response goes
  Index taps, filters;
};

// Responses go to one plane per slot, and are zero where the mask is.
struct MapOutput {
  float* planes;
  Index plane_stride;
  const std::uint32_t* mask;
};

// "Response > threshold" goes to bit `top_bit - slot` of the codes.
struct BitOutput {
  std::uint32_t* codes;
  int top_bit;
  bool overwrite;
  const float* thresholds;  // a plane, or null for zeros; only the direct method takes one
};

struct ConvolutionKernels {
  Index lanes;
  // Both round the count up to whole vectors.
  void (*subtract)(const float* a, const float* b, float* difference, Index count);
  void (*take_steps)(const float* plane, Index pitch, float* right, float* down, Index count);
  // maxima[i] = gain * the largest |plane[i + k * stride]| for k < length, or zero where the mask
  // is. It rounds the count up to pairs of vectors.
  void (*window_maxima)(const float* plane, Index stride, Index length, float gain,
                        const std::uint32_t* mask, float* maxima, Index count);
  void (*taps_to_maps)(Taps<float> pass, Positions positions, MapOutput output);
  void (*taps_to_bits)(Taps<float> pass, Positions positions, BitOutput output);
};
SF_DECLARE_KERNELS(ConvolutionKernels);

}  // namespace sf
