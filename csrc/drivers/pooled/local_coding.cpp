#include "drivers/pooled/local_coding.hpp"

#include <Eigen/Cholesky>
#include <limits>

namespace sf {

// Below the first, rounding could leave the system singular.
constexpr float kLeastRidge = 1e-6f, kGreatestRidge = 1e30f;

void code_locally(const Layer& layer, const float* whitened, float* responses) {
  using Gram =
      Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, 0, kMaxNeighbours, kMaxNeighbours>;
  using Weights = Eigen::Matrix<double, Eigen::Dynamic, 1, 0, kMaxNeighbours>;
  using Patch = Eigen::Map<const Eigen::VectorXf>;
  const Index atoms = layer.filters.outputs(), size = layer.filters.inputs(), k = layer.neighbours;
  const auto step_to = [&](Index atom) {
    return Patch(layer.atoms + atom * size, size) - Patch(whitened, size);
  };

  Index nearest[kMaxNeighbours];
  Gram gram(k, k);
  for (Index i = 0; i < k; ++i) {
    nearest[i] = kernels<CodingKernels>().least(responses, atoms);
    responses[nearest[i]] = std::numeric_limits<float>::max();
    for (Index j = 0; j <= i; ++j) gram(i, j) = step_to(nearest[i]).dot(step_to(nearest[j]));
  }
  const double trace = gram.trace();
  gram.diagonal().array() +=
      trace > 0 ? std::clamp(layer.parameter, kLeastRidge, kGreatestRidge) * trace : 1;
  const Weights weights = Eigen::LLT<Eigen::Ref<Gram>>(gram).solve(Weights::Ones(k));

  std::fill_n(responses, atoms, 0.0f);
  for (Index i = 0; i < k; ++i) responses[nearest[i]] = float(weights[i] / weights.sum());
}

}  // namespace sf
