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
struct TapPass {
  const float* planes;
  const Index* offsets;  // one a tap
  const float* weights;  // [tap][kPassWidth]
  Index taps, filters;
};

// Vertical filters, each on a plane of its own. Tap 0 weighs the top pixel, and every other tap its
// pixel less the top one, so a flat column under a zero-sum filter gives exactly zero.
struct ColumnPass {
  const float* planes;
  const Index* offsets;  // one a filter, to its top pixel
  const float* weights;  // [tap][kPassWidth]
  Index taps, filters, pitch;
};

// Responses go to one plane a filter, and are zero where the mask is.
struct MapOutput {
  float* planes;
  Index plane_stride;
  const std::uint32_t* mask;
};

// "Response > 0" goes to bit `top_bit - filter` of the codes.
struct BitOutput {
  std::uint32_t* codes;
  int top_bit;
  bool overwrite;
};

struct ConvolutionKernels {
  Index lanes;
  void (*subtract)(const float* a, const float* b, float* difference, Index count);
  void (*taps_to_maps)(TapPass pass, Positions positions, MapOutput output);
  void (*taps_to_bits)(TapPass pass, Positions positions, BitOutput output);
  void (*columns_to_maps)(ColumnPass pass, Positions positions, MapOutput output);
  void (*columns_to_bits)(ColumnPass pass, Positions positions, BitOutput output);
};
SF_DECLARE_KERNELS(ConvolutionKernels);

}  // namespace sf
