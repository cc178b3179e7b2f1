// Correlation by Winograd's method down the columns, with the pixels across the vector lanes: eight
// products give a strip of four rows of responses to five rows of a filter.
#pragma once

#include "kernels/convolution.hpp"
#include "kernels/winograd.hpp"

namespace sf {

constexpr Index kStripRows = 4, kStripTaps = kPoints + 1 - kStripRows;

// The taps of the first point read transformed planes, which are [strip][point][column].
struct StripPass {
  Taps<float> taps;  // its weights are [point][tap][kPassWidth]
  Index point_stride;
  const std::int32_t* destinations;  // for each position, where the top row of its responses goes
  Index pitch;                       // of the responses
  const std::uint32_t* mask;         // they are zero where it is
};

struct PixelPair {
  Index from, to;
};

struct StripKernels {
  // Each transforms the steps in the 8 rows at every fourth row of a plane, in whole vectors.
  using Transform = void (*)(const float* plane, Index pitch, Index strips, Index width,
                             float* points, Index point_stride);
  Transform transform_right, transform_down;
  // Returns `inside` if no patch is flat, and else `scratch`, a copy with zeros where one is. The
  // method's rounding would otherwise leak from a strip's other rows into a flat patch.
  const std::uint32_t* (*mask_flat)(const float* planes, const PixelPair* steps, Index count,
                                    Positions positions, const std::uint32_t* inside,
                                    std::uint32_t* scratch);
  void (*strips_to_maps)(const StripPass& pass, Positions positions, MapOutput output);
  void (*strips_to_bits)(const StripPass& pass, Positions positions, BitOutput output);
};
SF_DECLARE_KERNELS(StripKernels);

}  // namespace sf
