// Local contrast normalisation across maps (Jarrett et al. 2009).
//
// The window spans all maps, so the maps enter only through each pixel's mean and variance over
// them. The rest is two blurs of one plane, and leaves one offset and one gain per pixel.
#pragma once

#include "drivers/conv/cascade.hpp"
#include "drivers/runtime/require.hpp"
#include "drivers/runtime/scratch.hpp"
#include "drivers/runtime/team.hpp"

namespace sf {

inline void require_contrast_window(Index window) {
  require(window > 0 && window % 2 == 1 && window < 1024, "the window must be small and odd");
}

class Contrast {
 public:
  // Makes planes for `capacity` images. `window` is odd.
  Contrast(Index capacity, Index height, Index width, Index window);

  // Step 1: the caller fills these.
  float* means() { return means_.data(); }
  float* variances() { return variances_.data(); }
  // Step 2: this computes the offsets and gains of the first `count` images.
  void solve(const Team& team, Index count);
  // Step 3: the caller normalises a value as (value - offset) * gain.
  const float* offsets() const { return offsets_.data(); }
  const float* gains() const { return means_.data(); }

 private:
  void blur(const Team& team, const float* planes, Index count, float* blurred) const;

  Index height_, width_;
  Network gaussian_;
  // Makes the part of the window that is inside the image sum to 1.
  UnclearedBuffer<float> rescaling_;
  UnclearedBuffer<float> means_, variances_, offsets_;
};

// The images' channels are the maps, and `normalized` is (count, maps, height, width).
void normalize_contrast(const Team& team, const ImageBatch& images, Index window,
                        float* normalized);

}  // namespace sf
