// Solves the small bounded quadratic problem of one batch of the SVM, by coordinate descent.
#pragma once

#include "drivers/linear/features.hpp"

namespace sf {

// `problem` spans all panels, and its steps start at zero. A panel is swept, each time in a new
// order, until a sweep gains less than `tolerance` of what all its sweeps have gained.
void solve_box_problem(const Team& team, const BoxProblem& problem, Panels panels, double tolerance,
                       Index max_sweeps, std::uint32_t seed);

}  // namespace sf
