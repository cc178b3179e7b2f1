// Coordinate ascent on the SVM's dual, given the Gram matrix. Each class is a task. Its cost
// follows the number of samples whose duals change, which is small when there are many classes.
#pragma once

#include <span>

#include "drivers/runtime/team.hpp"

namespace sf {

struct GramProblem {
  const double* gram;  // [sample][sample], with the intercept's feature
  Index samples, classes;
  std::span<const std::int64_t> rows;  // the samples that take part
  const std::int64_t* labels;          // each sample's positive class
  const double *positive_costs, *negative_costs;
  // [class][sample]. A call goes on from where the last one left them.
  double *duals, *scores;
  double* gaps;  // each class's duality gap over its objective
};

// Sweeps each class until its gap is at most `tolerance`, or `sweeps` times.
void sweep_gram_problem(const Team& team, const GramProblem& problem, double tolerance,
                        Index sweeps, std::uint32_t seed);

}  // namespace sf
