#include "drivers/linear/box_solver.hpp"

#include <numeric>

#include "drivers/runtime/shuffle.hpp"

namespace sf {

void solve_box_problem(const Team& team, const BoxProblem& problem, Panels panels, double tolerance,
                       Index max_sweeps, std::uint32_t seed) {
  const double sweep_cycles = problem.samples * (2.0 * problem.rank + 50);
  team.for_each(panels.count, 4 * sweep_cycles * panels.count, [&](Index panel) {
    Buffer<float> projection(problem.rank * panels.width), decrease(panels.width);
    BoxProblem own = problem;
    for (auto lanes : {&own.gradient, &own.curvature, &own.lower, &own.upper}) {
      *lanes += panel * panels.width;
    }
    own.step += panel * panels.width;
    own.projection = projection.data();

    std::vector<std::int32_t> order(problem.samples);
    std::iota(order.begin(), order.end(), 0);
    std::mt19937 random(seed);
    double total = 0;
    for (Index sweep = 0; sweep < max_sweeps; ++sweep) {
      panels.kernels().sweep(own, order.data(), decrease.data());
      const double gain = std::accumulate(decrease.begin(), decrease.end(), 0.0);
      total += gain;
      if (!(gain > tolerance * total)) break;
      shuffle(order, random);
    }
  });
}

}  // namespace sf
