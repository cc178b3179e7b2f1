// Locality-constrained linear coding, in its approximate form (Wang et al. 2010).
#pragma once

#include "drivers/pooled/patch_coder.hpp"

namespace sf {

constexpr Index kMaxNeighbours = 32;

// Replaces a patch's responses by the weights, summing to 1, with which its nearest atoms rebuild
// it.
void code_llc(const PatchCoding& settings, const float* whitened, float* responses);

}  // namespace sf
