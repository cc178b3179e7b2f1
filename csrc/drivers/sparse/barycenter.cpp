#include "drivers/sparse/barycenter.hpp"

#include <Eigen/Cholesky>
#include <algorithm>

namespace sf {

void barycenter_weights(const Team& team, const double* points, Index count, Index dimension,
                        const std::int64_t* neighbors, Index k, double ridge, double* weights) {
  const Eigen::Map<const Eigen::MatrixXd> columns(points, dimension, count);
  team.for_each(count, double(count) * k * k * (dimension + k), [&](Index i) {
    const std::int64_t* near = neighbors + i * k;
    const Index found = std::find(near, near + k, -1) - near;
    Eigen::Map<Eigen::VectorXd> out(weights + i * k, k);
    out.setZero();
    if (found == 0) return;
    Eigen::MatrixXd offsets(dimension, found);
    for (Index j = 0; j < found; ++j) offsets.col(j) = columns.col(near[j]) - columns.col(i);
    Eigen::MatrixXd gram = offsets.transpose() * offsets;
    if (const double trace = gram.trace(); trace > 0) gram /= trace;
    gram.diagonal().array() += ridge;
    out.head(found) = gram.ldlt().solve(Eigen::VectorXd::Ones(found));
    out /= out.sum();
  });
}

}  // namespace sf
