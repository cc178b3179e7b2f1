// The descriptors of an image's cells, and their distances from Gaussians.
#pragma once

#include "drivers/linear/affine.hpp"
#include "drivers/runtime/team.hpp"
#include "kernels/edges.hpp"

namespace sf {

// A cell, and the ones above it, to its left, to its right and below it.
constexpr Index kContextCells = 5;

struct CellMaps {
  Index rows, columns, channels;
  const float* edges;   // [row][column][kEdgeMaps]
  const float* colors;  // [channel][row][column]
};

// Normalises the edge maps, and projects them and the colours of each cell's context. The border
// cells stand in for those beyond it. Writes [row][column][output].
void describe_cells(const Team& team, const CellMaps& maps, float floor, const Affine& projection,
                    float* descriptors);

// For each descriptor i, of kEdgeMaps values, writes the squared length of
// (descriptor - means[places[i]]) * whiteners[regions[places[i]]].
void gaussian_distances(const Team& team, const float* descriptors, Index count,
                        const Index* places, const float* means, const Index* regions,
                        const float* whiteners, float* distances);

}  // namespace sf
