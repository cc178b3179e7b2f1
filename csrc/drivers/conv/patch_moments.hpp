// Sums and second moments of all unpadded patches, without a patch matrix.
//
// An entry of the second moment is a box sum of the image times its shifted self. Entries with the
// same shift differ only in where the box lies, so each product is taken once, summed over zones
// that no box divides (the interior, and each row and column of the border), and the zones are
// combined at the end.
#pragma once

#include "drivers/conv/cascade.hpp"
#include "drivers/runtime/team.hpp"

namespace sf {

// Takes the patches of the maps that `network` makes, or of the images if it has no stages. Adds to
// `totals`, which is (groups, 1 + size, size): each group's sum, then its second moment. The groups
// are the maps if `per_map`; otherwise there is one. The result does not depend on the team.
void add_patch_moments(const Team& team, const Network& network, const ImageBatch& images,
                       Index patch_height, Index patch_width, bool per_map, double* totals);

}  // namespace sf
