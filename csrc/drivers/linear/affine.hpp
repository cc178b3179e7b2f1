// x -> x Wᵀ + b, with W laid out for the matrix kernel.
#pragma once

#include "drivers/runtime/buffer.hpp"
#include "drivers/runtime/dispatch.hpp"
#include "kernels/matrix.hpp"

namespace sf {

class Affine {
 public:
  // `weights` is (outputs, inputs), and `biases` may be null. With `centred`, each row loses its
  // mean.
  Affine(const float* weights, const float* biases, Index outputs, Index inputs, bool centred);

  Index outputs() const { return outputs_; }
  Index inputs() const { return inputs_; }
  const MatrixKernels& matrices() const { return kernels_; }
  Index panel_width() const { return width_; }  // narrower if there are few outputs
  // The weights of a panel's outputs from `first` on, as [input][output].
  const float* panel(Index first) const { return &panels_[first * inputs_]; }
  const float* biases() const { return biases_.data(); }

  // The rows that it writes must have room for whole vectors. `offsets` and `gains` are as in a
  // Product.
  void apply(const float* rows, Index count, Index row_pitch, float* results, Index pitch,
             const Index* offsets = nullptr, const float* gains = nullptr) const {
    kernels_.multiply({count, inputs_, outputs_, rows, row_pitch, panels_.data(), width_,
                       inputs_ * width_, biases_.data(), 0, results, pitch, offsets, gains});
  }

 private:
  const MatrixKernels& kernels_ = kernels<MatrixKernels>();
  Index outputs_, inputs_, width_;
  Buffer<float> panels_, biases_;
};

}  // namespace sf
