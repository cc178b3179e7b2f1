#include "drivers/linear/gram_solver.hpp"

#include <algorithm>

#include "drivers/runtime/dispatch.hpp"
#include "drivers/runtime/shuffle.hpp"
#include "kernels/linear.hpp"

namespace sf {

void sweep_gram_problem(const Team& team, const GramProblem& problem, double tolerance,
                        Index sweeps, std::uint32_t seed) {
  const auto add_scaled = kernels<LinearKernels>().add_scaled;
  const Index samples = problem.samples;
  team.for_each(problem.classes, 2.0 * problem.classes * samples * samples, [&](Index label) {
    double *duals = problem.duals + label * samples, *scores = problem.scores + label * samples;
    const auto sign = [&](Index i) { return problem.labels[i] == label ? 1.0 : -1.0; };
    const auto cost = [&](Index i) {
      return (sign(i) > 0 ? problem.positive_costs : problem.negative_costs)[i];
    };
    std::vector<std::int64_t> order(problem.rows.begin(), problem.rows.end());
    std::mt19937 random(seed);
    for (Index sweep = 0; sweep < sweeps && problem.gaps[label] > tolerance; ++sweep) {
      for (const Index i : order) {
        const double alpha = sign(i) * duals[i], shortfall = 1 - sign(i) * scores[i];
        if (alpha == 0 && shortfall <= 0) continue;
        const double* row = problem.gram + i * samples;
        const double own = 0.5 / cost(i);
        const double best =
            sign(i) * std::max(alpha + (shortfall - own * alpha) / (row[i] + own), 0.0);
        add_scaled(best - duals[i], row, samples, scores);
        duals[i] = best;
      }
      double primal = 0, gap = 0;
      order.clear();
      for (const Index i : problem.rows) {
        const double alpha = sign(i) * duals[i], shortfall = 1 - sign(i) * scores[i];
        if (alpha == 0 && shortfall <= 0) continue;
        const double loss = shortfall > 0 ? cost(i) * shortfall * shortfall : 0;
        primal += loss + duals[i] * scores[i] / 2;
        gap += loss + alpha * (alpha / (4 * cost(i)) - shortfall);
        order.push_back(i);
      }
      problem.gaps[label] = gap / std::max(primal, 1e-300);
      shuffle(order, random);
    }
  });
}

}  // namespace sf
