// Images to response maps, codes or patches, spread over a team.
#pragma once

#include "drivers/cascade.hpp"
#include "drivers/codes.hpp"
#include "drivers/team.hpp"

namespace sf {

// `maps` is (images, maps, height, width).
void correlate(const Team& team, const Network& network, const ImageBatch& images, float* maps);

void encode(const Team& team, const Network& network, const ImageBatch& images,
            const CodeArray& codes);

// Copies the patches whose corners are `stride` apart, as (images, rows, columns, channels, height,
// width). The patch's size is in `patch`, and the strides are its y and x.
void extract_patches(const Team& team, const ImageBatch& images, Rect patch, float* patches);

}  // namespace sf
