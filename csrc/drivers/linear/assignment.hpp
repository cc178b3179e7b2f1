// The assignment step of k-means. The responses never leave the cache.
#pragma once

#include "drivers/linear/affine.hpp"
#include "drivers/runtime/team.hpp"

namespace sf {

// Finds the index and value of each row's smallest output or, with `by_magnitude`, of the one
// furthest from zero. Ties go to the first.
void assign_rows(const Team& team, const Affine& atoms, const float* rows, Index count,
                 bool by_magnitude, Index* chosen, float* values);

}  // namespace sf
