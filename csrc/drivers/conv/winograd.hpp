// Correlation with many filters in under half the multiplications, by Winograd's method down the
// columns: 8 products give 9 - t rows of responses to t rows of a filter. A taller filter is cut
// into bands of t rows, whose products add.
#pragma once

#include "drivers/image/images.hpp"
#include "drivers/linear/affine.hpp"
#include "drivers/runtime/scratch.hpp"
#include "kernels/winograd.hpp"

namespace sf {

// Winograd's filter transform. Row p holds the powers of point p, divided by the value at p of the
// polynomial in row p of kPixelTransform.
PointMatrix filter_transform(Index taps);

class Winograd {
 public:
  struct Scratch {
    Buffer<float> transformed, patches, products;
    std::vector<Index> runs;
  };

  // Returns the best t for maps of `height` rows, or 0 if multiplying the patches themselves is as
  // fast. The y and x of `patch` are its strides.
  static Index best_taps(const Affine& filters, Rect patch, Index height);

  Winograd(const Affine& filters, Rect patch, Index taps);

  // The rows of responses in a strip, and the rows of pixels that it reads.
  Index rows() const { return rows_; }
  Index reach() const { return bands_ * taps_ + rows_ - 1; }

  // Writes correlation * gain + bias for the `width` positions of each row of a strip. The planes
  // must be readable for kMaxLanes floats more.
  void apply(PlaneView<const float> planes, Index plane_stride, Index width, const float* gains,
             float* responses, Index pitch, Scratch& scratch) const;

 private:
  Rect patch_;
  Index taps_, rows_, bands_, channels_, depth_, filters_, panel_;
  const MatrixKernels* matrices_;
  const float* biases_;
  UnclearedBuffer<float> panels_;  // [panel][point][channel][band][column][filter]
};

}  // namespace sf
