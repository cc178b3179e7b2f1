// The distance from each row of one matrix to the same row of another.
#pragma once

#include "drivers/linear/stored_features.hpp"

namespace sf {

// Chi-square, or one minus the cosine. A distance is not finite if its rows have values that the
// metric cannot take. Both matrices have one shape.
void pair_distances(const Team& team, const DenseFeatures& a, const DenseFeatures& b,
                    bool chi_square, double* distances);
void pair_distances(const Team& team, const SparseFeatures& a, const SparseFeatures& b,
                    bool chi_square, double* distances);

}  // namespace sf
