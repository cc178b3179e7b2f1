// How far each patch of an image is from the patches most like it: saliency at one scale.
#pragma once

#include "drivers/runtime/team.hpp"

namespace sf {

// `planes` is (count, channels, height, width), with colours at most 1 apart. `distances` is
// (count, height, width): each patch's mean of d_colour / (1 + 3 d_position) over its nearest
// `neighbours`, or over all other patches if they are fewer.
void nearest_patch_distances(const Team& team, const float* planes, Index count, Index channels,
                             Index height, Index width, Index neighbours, float* distances);

}  // namespace sf
