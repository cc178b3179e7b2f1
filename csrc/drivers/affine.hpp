// x -> x Wᵀ + b, with W laid out for the matrix kernel.
#pragma once

#include "drivers/buffer.hpp"
#include "drivers/dispatch.hpp"
#include "kernels/matrix.hpp"

namespace sf {

class Affine {
 public:
  // `weights` is (outputs, inputs). With `centred`, each row loses its mean.
  Affine(const float* weights, const float* biases, Index outputs, Index inputs, bool centred);

  Index outputs() const { return outputs_; }
  Index inputs() const { return inputs_; }
  const MatrixKernels& matrices() const { return kernels_; }
  // The weights of a panel's outputs from `first` on, as [input][output].
  const float* panel(Index first) const { return &panels_[first * inputs_]; }
  const float* biases() const { return biases_.data(); }

  // Reads contiguous rows. Those that it writes must have room for whole vectors.
  void apply(const float* rows, Index count, float* results, Index pitch) const {
    kernels_.multiply({count, inputs_, outputs_, rows, inputs_, panels_.data(),
                       kernels_.panel_width, inputs_ * kernels_.panel_width, biases_.data(), 0,
                       results, pitch});
  }

 private:
  const MatrixKernels& kernels_ = kernels<MatrixKernels>();
  Index outputs_, inputs_;
  Buffer<float> panels_, biases_;
};

}  // namespace sf
