// Locality-constrained linear coding, in its approximate form (Wang et al. 2010).
#pragma once

#include "drivers/pooled/coder.hpp"

namespace sf {

constexpr Index kMaxNeighbours = 32;

// Replaces a patch's responses by the weights, summing to 1, with which its nearest atoms rebuild
// it.
void code_locally(const Layer& layer, const float* whitened, float* responses);

}  // namespace sf
