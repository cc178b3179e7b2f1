// Keeps rounding from deciding the bit of a response that is exactly zero in real arithmetic.
//
// Such ties are common when a filter's weights cancel exactly, as those of the DCT, of Gabor and of
// integer filters do on whole-number pixels. The computed response is then rounding error, whose
// sign depends on the instruction set. A network with such a filter therefore sets a bit only if
//
//   response > kTieTolerance * (product of its filters' L1 norms) * (largest |pixel| that it
//   reads).
//
// Other filters tie only on flat patches, which summing by parts makes exact (stage.hpp), so they
// skip this work. The threshold is local, so it depends on neither the tile nor a distant outlier.
#pragma once

#include "drivers/conv/canvas.hpp"

namespace sf {

// Eight times float32's unit roundoff. In the units above, the direct method's largest errors are
// about 2 roundoffs for 5x5 filters, and 5 for 11x11.
constexpr float kTieTolerance = 0x1p-21f;

// Whether any filter is symmetric, has a zero among its weights, or is a multiple of small
// integers.
bool can_tie(const FilterBanks& banks);

// Returns the weights with each filter scaled to unit L1 norm, which changes no sign.
std::vector<float> with_unit_norms(const FilterBanks& banks);

// Computes each pixel's threshold for filters of unit L1 norm, in one thread's scratch memory.
class TieThresholds {
 public:
  TieThresholds(const Network& network, const Canvas& canvas, Index height);

  // Returns a plane of the canvas, which is valid until the next call.
  const float* of(const float* pixels);

 private:
  const Network& network_;
  const Canvas& canvas_;
  Index count_;  // of values from the canvas's first pixel to its last
  Buffer<float> across_, maxima_;
};

}  // namespace sf
