#include "bindings/arrays.hpp"
#include "drivers/linear/assignment.hpp"
#include "drivers/linear/pair_distances.hpp"
#include "drivers/linear/row_products.hpp"

namespace sf {
namespace {

template <class Stored>
Output<double> distances_of(const Stored& a, const Stored& b, bool chi_square, int threads) {
  require(a.samples == b.samples && a.columns() == b.columns(), "both must have one shape");
  Output<double> distances(a.samples);
  double* data = distances.mutable_data();
  with_team(threads, [&](const Team& team) { pair_distances(team, a, b, chi_square, data); });
  return distances;
}

Output<double> products_of(StoredRows a, StoredRows b, int threads) {
  require(features_of(a).columns() == features_of(b).columns(), "both must have the same columns");
  Output<double> products({features_of(a).samples, features_of(b).samples});
  double* data = products.mutable_data();
  with_team(threads, [&](const Team& team) { row_products(team, a, b, data); });
  return products;
}

Output<double> maxima_of(StoredRows gallery, const Input<double>& gains, const Input<Index>& labels,
                         StoredRows probes, int threads) {
  const Index count = features_of(gallery).samples;
  require(features_of(gallery).columns() == features_of(probes).columns() && count > 0 &&
              gains.size() == count && labels.size() == count,
          "the gallery must have the probes' columns, and a gain and a label for each row");
  const auto [min_label, max_label] = std::minmax_element(labels.data(), labels.data() + count);
  require(*min_label >= 0 && *max_label < count, "a label is out of range");
  const Gallery scored{gallery, gains.data(), labels.data(), *max_label + 1};
  Output<double> maxima({scored.classes, features_of(probes).samples});
  double* data = maxima.mutable_data();
  with_team(threads, [&](const Team& team) { class_maxima(team, scored, probes, data); });
  return maxima;
}

// `array` is (1, rows, columns, 1) or (rows, height, width, 1), of any type and strides.
Output<float> project(const py::array& array, const Input<float>& mean, const Input<float>& weights,
                      int threads) {
  const ImageBatch images = image_batch(array);
  const Index rows = images.count == 1 ? images.height() : images.count;
  const Index columns = images.width() * (images.count == 1 ? 1 : images.height());
  require(images.channels() == 1 && mean.size() == columns && weights.ndim() == 2 &&
              weights.size() > 0 && weights.shape(1) == columns,
          "each column must have a mean and weights");
  const Index outputs = weights.shape(0);
  Output<float> projected({rows, outputs});
  float* data = projected.mutable_data();
  with_team(threads, [&](const Team& team) {
    project_rows(team, images, mean.data(), weights.data(), outputs, data);
  });
  return projected;
}

std::pair<Output<Index>, Output<float>> assign(const Input<float>& rows,
                                               const Input<float>& weights,
                                               const Input<float>& biases, bool by_magnitude,
                                               int threads) {
  require(rows.ndim() == 2 && rows.size() > 0 && biases.size() > 0 &&
              weights.size() == biases.size() * rows.shape(1),
          "each atom must have a bias, and a weight for each value of a row");
  const Index count = rows.shape(0);
  const Affine atoms(weights.data(), biases.data(), biases.size(), rows.shape(1), false);
  Output<Index> chosen(count);
  Output<float> values(count);
  Index* indices = chosen.mutable_data();
  float* responses = values.mutable_data();
  with_team(threads, [&](const Team& team) {
    assign_rows(team, atoms, rows.data(), count, by_magnitude, indices, responses);
  });
  return {chosen, values};
}

}  // namespace

void bind_distances(py::module_& module) {
  module.def("pair_distances", distances_of<DenseFeatures>);
  module.def("pair_distances", distances_of<SparseFeatures>);
  module.def("row_products", products_of, py::arg().none(false), py::arg().none(false), py::arg());
  module.def("class_maxima", maxima_of, py::arg().none(false), py::arg(), py::arg(),
             py::arg().none(false), py::arg());
  module.def("project_rows", project);
  module.def("assign_rows", assign);
}

}  // namespace sf
