// A logarithm of second-moment matrices that needs no eigenvectors.
//
// With B = I − M / trace(M), the sum of I − B^(2^k) over k = 0 … n has M's eigenvectors, and turns
// an eigenvalue's share x of the trace into about log₂(1 + 2^(n + 1) x). It takes n products.
#pragma once

#include "drivers/runtime/team.hpp"

namespace sf {

// Replaces each cell's packed upper triangle by that of its logarithm, less the mean eigenvalue.
// The diagonal is divided by √2, so that distances between rows are those between the matrices.
void take_matrix_logs(const Team& team, Index order, Index cells, float* row);

double matrix_log_cycles(Index order);

}  // namespace sf
