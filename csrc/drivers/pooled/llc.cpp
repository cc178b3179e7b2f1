#include "drivers/pooled/llc.hpp"

#include <Eigen/Cholesky>
#include <limits>

namespace sf {

// With a smaller ridge, rounding could leave the system singular.
constexpr float kMinRidge = 1e-6f, kMaxRidge = 1e30f;

void code_llc(const PatchCoding& settings, const float* whitened, float* responses) {
  using Gram =
      Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, 0, kMaxNeighbours, kMaxNeighbours>;
  using Weights = Eigen::Matrix<double, Eigen::Dynamic, 1, 0, kMaxNeighbours>;
  using Patch = Eigen::Map<const Eigen::VectorXf>;
  const Index atoms = settings.filters.outputs(), size = settings.filters.inputs(),
              k = settings.neighbours;
  const auto step_to = [&](Index atom) {
    return Patch(settings.atoms.data() + atom * size, size) - Patch(whitened, size);
  };

  Index nearest[kMaxNeighbours];
  Gram gram(k, k);
  for (Index i = 0; i < k; ++i) {
    nearest[i] = kernels<CodingKernels>().argmin(responses, atoms);
    responses[nearest[i]] = std::numeric_limits<float>::max();
    for (Index j = 0; j <= i; ++j) gram(i, j) = step_to(nearest[i]).dot(step_to(nearest[j]));
  }
  const double trace = gram.trace();
  gram.diagonal().array() +=
      trace > 0 ? std::clamp(settings.parameter, kMinRidge, kMaxRidge) * trace : 1;
  const Weights weights = Eigen::LLT<Eigen::Ref<Gram>>(gram).solve(Weights::Ones(k));

  std::fill_n(responses, atoms, 0.0f);
  for (Index i = 0; i < k; ++i) responses[nearest[i]] = float(weights[i] / weights.sum());
}

}  // namespace sf
