// Images to response maps, codes or patches, spread over a team.
#pragma once

#include "drivers/conv/cascade.hpp"
#include "drivers/histogram/code_array.hpp"
#include "drivers/runtime/team.hpp"

namespace sf {

Network make_network(const std::vector<FilterBanks>& stages, bool separable);

// `maps` is (images, maps, height, width).
void correlate(const Team& team, const Network& network, const ImageBatch& images, float* maps);

// Picks each stage's method for `encode` on images of this size. `as_bytes` allows 8-bit integers,
// and `settles_ties` the thresholds of ties.hpp.
Network make_hash_network(const std::vector<FilterBanks>& stages, bool separable, bool as_bytes,
                          bool settles_ties, Index height, Index width);

void encode(const Team& team, const Network& network, const ImageBatch& images,
            const CodeArray& codes);

// Gives the codes that max-pooling the responses over `size` x `size` windows would have given: a
// maximum is positive if any value is. A window starts at its pixel and ends at the border.
void pool_codes(const Team& team, const CodeArray& codes, Index size);

// Copies the patches whose corners are `stride` apart, as (images, rows, columns, channels, height,
// width). The patch's size is in `patch`, and the strides are its y and x.
void extract_patches(const Team& team, const ImageBatch& images, Rect patch, float* patches);

}  // namespace sf
