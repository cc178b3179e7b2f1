#include <limits>

#include "bindings/common.hpp"
#include "drivers/sparse/barycenter.hpp"
#include "drivers/sparse/shrink.hpp"
#include "kernels/pivot.hpp"

namespace sf {
namespace {

template <class T>
bool soft_threshold_array(const Input<T>& x, double threshold,
                          const std::optional<Input<T>>& weights, Output<T> out, int threads) {
  const Index count = x.size(), period = weights ? weights->size() : count;
  require(out.size() == count && (count == 0 || period > 0), "bad sizes");
  T* result = out.mutable_data();
  // An infinite threshold times a zero weight would be NaN.
  threshold = std::min<double>(threshold, std::numeric_limits<T>::max());
  return with_team(threads, [&](const Team& team) {
    return soft_threshold<T>(team, x.data(), count, T(threshold),
                             weights ? weights->data() : nullptr, period, result);
  });
}

template <class T>
void shrink_step(Output<T> codes, Output<T> ahead, Output<T> ages, const Input<T>& descent,
                 const Input<T>& weights, T step, T alpha, T ridge) {
  require(codes.ndim() == 2 && ahead.size() == codes.size() && descent.size() == codes.size() &&
              ages.size() == codes.shape(0) &&
              (weights.size() == codes.size() || weights.size() == codes.shape(1)),
          "bad sizes");
  const Index rows = codes.shape(0), width = codes.shape(1);
  const ShrinkStep<T> first{codes.mutable_data(),
                            ahead.mutable_data(),
                            descent.data(),
                            weights.data(),
                            step,
                            alpha,
                            ridge,
                            0};
  T* row_ages = ages.mutable_data();
  py::gil_scoped_release unlocked;
  shrink_rows(first, rows, width, weights.size() == width ? 0 : width, row_ages);
}

Output<double> barycenters(const Input<double>& points, const Input<std::int64_t>& neighbors,
                           double ridge, int threads) {
  require(points.ndim() == 2 && neighbors.ndim() == 2 && neighbors.shape(0) == points.shape(0),
          "bad sizes");
  const Index count = points.shape(0), dimension = points.shape(1), k = neighbors.shape(1);
  require(std::all_of(neighbors.data(), neighbors.data() + neighbors.size(),
                      [&](std::int64_t index) { return -1 <= index && index < count; }),
          "a neighbour is out of range");
  Output<double> weights({count, k});
  double* out = weights.mutable_data();
  with_team(threads, [&](const Team& team) {
    barycenter_weights(team, points.data(), count, dimension, neighbors.data(), k, ridge, out);
  });
  return weights;
}

template <class T>
void bind_shrinkage(py::module_& module) {
  using namespace py::literals;
  module.def("soft_threshold", soft_threshold_array<T>, "x"_a, "threshold"_a, "weights"_a,
             "out"_a.noconvert(), "threads"_a);
  module.def("shrink_step", shrink_step<T>, "codes"_a.noconvert(), "ahead"_a.noconvert(),
             "ages"_a.noconvert(), "descent"_a, "weights"_a, "step"_a, "alpha"_a, "ridge"_a);
}

}  // namespace

void bind_sparse(py::module_& module) {
  bind_shrinkage<float>(module);
  bind_shrinkage<double>(module);
  module.def("barycenter_weights", barycenters);
  module.def("pivot_kernels", [] { return py::capsule(&kernels<PivotKernels>()); });
}

}  // namespace sf
