#include "drivers/linear/affine.hpp"

#include <algorithm>
#include <numeric>

namespace sf {

Affine::Affine(const float* weights, const float* biases, Index outputs, Index inputs, bool centred)
    : outputs_(outputs),
      inputs_(inputs),
      width_(std::min(kernels_.panel_width, round_up(outputs, kMaxLanes))),
      panels_(round_up(outputs, width_) * inputs),
      biases_(round_up(outputs, kMaxLanes)) {
  for (Index k = 0; k < outputs; ++k) {
    const float* row = weights + k * inputs;
    const float mean = centred ? std::reduce(row, row + inputs) / inputs : 0;
    const Index column = k / width_ * width_ * inputs + k % width_;
    for (Index i = 0; i < inputs; ++i) panels_[column + i * width_] = row[i] - mean;
  }
  if (biases) std::copy_n(biases, outputs, biases_.data());
}

}  // namespace sf
