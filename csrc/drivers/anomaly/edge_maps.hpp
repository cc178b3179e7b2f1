// One level of the anomaly detector's pyramid: an image is read once, tile by tile, and gives its
// pooled edge maps and the image at half the size. Beyond its borders the image is mirrored.
#pragma once

#include <optional>

#include "drivers/image/images.hpp"
#include "drivers/runtime/team.hpp"
#include "kernels/edges.hpp"

namespace sf {

constexpr Index kEdgeRadius = 3, kEdgeSide = 2 * kEdgeRadius + 1;

// `filters` is [kEdgeFilters][kEdgeSide][kEdgeSide], of which the taps from the centre on are read.
// Cells are `cell` pixels apart (2, 4 or 8), and pool under triangles that are twice as wide.
// Their blocks are half as wide, but at least 2 pixels.
// Writes `maps` as [row][column][kEdgeMaps] unless it is null, and `half` as one plane per channel.
// Sizes are rounded up. With `black`, each pixel is first replaced by the root of its height above
// that.
void edge_maps(const Team& team, const ImageBatch& image, const float* filters, Index cell,
               std::optional<float> black, float* maps, float* half);

}  // namespace sf
