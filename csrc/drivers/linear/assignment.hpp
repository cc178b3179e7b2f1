// The step of k-means that gives each row to an atom. The responses never leave the cache.
#pragma once

#include "drivers/linear/affine.hpp"
#include "drivers/runtime/team.hpp"

namespace sf {

// Finds each row's first output that is least or, `by_magnitude`, furthest from zero, and its
// value.
void assign_rows(const Team& team, const Affine& atoms, const float* rows, Index count,
                 bool by_magnitude, Index* chosen, float* values);

}  // namespace sf
