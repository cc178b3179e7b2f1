// The weights of locally linear embedding: each point as an affine mix of its neighbours.
#pragma once

#include "drivers/runtime/team.hpp"

namespace sf {

// `neighbors` and `weights` are (count, k). A row of neighbours may end in -1s, which weigh 0.
// `ridge` times the trace of each local Gram matrix is added to its diagonal.
void barycenter_weights(const Team& team, const double* points, Index count, Index dimension,
                        const std::int64_t* neighbors, Index k, double ridge, double* weights);

}  // namespace sf
