// The sums over samples in a sparse autoencoder's loss and gradient. It reconstructs as
//
//   x A + max(x Eᵀ, 0) D,
//
// and a leaky rectifier's linear part folds into A. Only x Eᵀ is a full product: most units are off
// for most samples, and the other three products visit just the positive activations.
#pragma once

#include <vector>

#include "drivers/runtime/buffer.hpp"
#include "drivers/runtime/team.hpp"

namespace sf {

// Every matrix has rows of `width` values, a multiple of kMaxLanes, of which `size` are in use.
class Autoencoder {
 public:
  // `inputs` and `targets` have one row per sample, and must outlive this.
  Autoencoder(const float* inputs, const float* targets, Index samples, Index size, Index width,
              Index units);

  // Returns the summed squared error, and writes each unit's summed activation.
  double forward(const Team& team, const float* encoder, const float* decoder, const float* linear,
                 double* activations);
  // Adds the gradients, at the last forward pass, of half that error plus activations · pulls.
  void backward(const Team& team, const float* decoder, const float* pulls, float* encoder_gradient,
                float* decoder_gradient, float* linear_gradient) const;

  Index size() const { return size_; }
  Index width() const { return width_; }
  Index units() const { return units_; }

 private:
  // Samples whose rows stay in the cache while all units visit them.
  struct Block {
    Index first, count;
    Buffer<float> columns;      // the inputs, transposed
    std::vector<Index> starts;  // of each unit's entries
    std::vector<std::int32_t> rows;
    std::vector<float> values;
    std::vector<double> activations;
    double error;
  };
  void reconstruct(Block& block, const float* encoder, const float* decoder, const float* linear,
                   float* responses);

  const float *inputs_, *targets_;
  Index samples_, size_, width_, units_;
  std::vector<Block> blocks_;
  Buffer<float> residuals_;
};

}  // namespace sf
