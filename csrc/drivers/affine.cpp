#include "drivers/affine.hpp"

#include <algorithm>
#include <numeric>

namespace sf {

Affine::Affine(const float* weights, const float* biases, Index outputs, Index inputs, bool centred)
    : outputs_(outputs),
      inputs_(inputs),
      panels_(round_up(outputs, kernels_.panel_width) * inputs),
      biases_(round_up(outputs, kMaxLanes)) {
  const Index width = kernels_.panel_width;
  for (Index k = 0; k < outputs; ++k) {
    const float* row = weights + k * inputs;
    const float mean = centred ? std::reduce(row, row + inputs) / inputs : 0;
    const Index column = k / width * width * inputs + k % width;
    for (Index i = 0; i < inputs; ++i) panels_[column + i * width] = row[i] - mean;
  }
  std::copy_n(biases, outputs, biases_.data());
}

}  // namespace sf
