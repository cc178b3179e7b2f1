#include "bindings/arrays.hpp"
#include "drivers/linear/box_solver.hpp"
#include "drivers/linear/code_features.hpp"
#include "drivers/linear/gram_solver.hpp"
#include "drivers/linear/stored_features.hpp"

namespace sf {
namespace {

void require_width(Index width) {
  require(width == 4 || width == 8 || width == 16, "a panel must have 4, 8 or 16 classes");
}

Panels panels_of(const py::array& weights, Index columns) {
  require(weights.ndim() == 3 && weights.shape(1) == columns,
          "weights must be (panels, features, classes)");
  require_width(weights.shape(2));
  return {weights.shape(0), weights.shape(2)};
}

RowIndices rows_of(const Input<std::int64_t>& array, Index samples) {
  const RowIndices rows(array.data(), array.size());
  require(
      std::all_of(rows.begin(), rows.end(), [&](Index row) { return row >= 0 && row < samples; }),
      "a row is out of range");
  return rows;
}

void require_matrix(const py::array& array, Index rows, Index columns) {
  require(array.ndim() == 2 && array.shape(0) == rows && array.shape(1) == columns,
          "an array must have one row per sample and one column per class");
}

Output<double> score(const Features& features, const Input<std::int64_t>& indices,
                     const py::object& given, int threads) {
  const RowIndices rows = rows_of(indices, features.samples);
  const py::array weights = features.weight_size == 1 ? py::array(Input<std::int8_t>(given))
                                                      : py::array(Input<float>(given));
  const Panels panels = panels_of(weights, features.columns());
  Output<double> scores({Index(rows.size()), panels.classes()});
  double* data = scores.mutable_data();
  with_team(threads, [&](const Team& team) {
    score_rows(team, features, rows, panels, weights.data(), data);
  });
  return scores;
}

void require_unfolded(const Features& features) {
  const auto* codes = dynamic_cast<const CodeFeatures*>(&features);
  require(!codes || !codes->folded, "folded tables cannot be trained");
}

Output<double> add(const Features& features, const Input<std::int64_t>& indices,
                   const Input<float>& coefficients, Output<float> weights, int threads) {
  const RowIndices rows = rows_of(indices, features.samples);
  const Panels panels = panels_of(weights, features.columns());
  require_matrix(coefficients, rows.size(), panels.classes());
  require_unfolded(features);
  Output<double> squares(panels.classes());
  double* square_data = squares.mutable_data();
  float* weight_data = weights.mutable_data();
  with_team(threads, [&](const Team& team) {
    add_rows(team, features, rows, panels, coefficients.data(), weight_data, square_data);
  });
  return squares;
}

Output<double> norms_of(const Features& features, int threads) {
  Output<double> norms(features.samples);
  double* data = norms.mutable_data();
  with_team(threads, [&](const Team& team) { squared_norms(team, features, data); });
  return norms;
}

std::unique_ptr<SparseFeatures> sparse_features(const Output<std::int64_t>& starts,
                                                const Output<std::int32_t>& indices,
                                                const Output<float>& values, Index columns,
                                                int threads) {
  const Index samples = starts.size() - 1;
  const std::int64_t* offsets = starts.data();
  require(samples > 0 && columns > 0 && offsets[0] == 0 &&
              std::is_sorted(offsets, offsets + samples + 1) &&
              offsets[samples] <= std::min(indices.size(), values.size()),
          "The sparse matrix has invalid row pointers.");
  return with_team(threads, [&](const Team& team) {
    return std::make_unique<SparseFeatures>(team, offsets, indices.data(), values.data(), samples,
                                            columns);
  });
}

Output<double> gram_of(const SparseFeatures& a, const SparseFeatures& b, bool harmonic,
                       int threads) {
  require(a.columns() == b.columns(), "both matrices must have the same columns");
  Output<double> gram({a.samples, b.samples});
  double* data = gram.mutable_data();
  with_team(threads, [&](const Team& team) { gram_matrix(team, a, b, harmonic, data); });
  return gram;
}

void fold(const CellPlan& plan, const Input<float>& weights, Index maps, Output<float> tables,
          int threads) {
  const Panels panels = panels_of(weights, maps * plan.layout.map_width());
  const Index columns = maps * plan.cells.size() * plan.layout.bins;
  require(plan.folds() && tables.size() == columns * panels.classes(),
          "the tables do not fit the layout's cells");
  float* data = tables.mutable_data();
  with_team(threads, [&](const Team& team) {
    fold_weights(team, plan, maps * panels.count, panels, weights.data(), data);
  });
}

Output<float> solve_box(const Input<float>& factors, const Input<float>& factor_squares,
                        const Input<float>& gradient, const Input<float>& curvature,
                        const Input<float>& lower, const Input<float>& upper, Index width,
                        double tolerance, Index max_sweeps, std::uint32_t seed, int threads) {
  require_width(width);
  require(factors.ndim() == 2 && gradient.ndim() == 2 && gradient.shape(1) % width == 0 &&
              factor_squares.size() == factors.shape(0),
          "the problem's arrays do not agree");
  const Index samples = factors.shape(0), classes = gradient.shape(1);
  for (const auto* array : {&gradient, &curvature, &lower, &upper}) {
    require_matrix(*array, samples, classes);
  }
  Output<float> step({samples, classes});
  std::fill_n(step.mutable_data(), step.size(), 0.0f);
  const BoxProblem problem{
      factors.data(),   factor_squares.data(), samples,      factors.shape(1),    gradient.data(),
      curvature.data(), lower.data(),          upper.data(), step.mutable_data(), classes,
      nullptr};
  with_team(threads, [&](const Team& team) {
    solve_box_problem(team, problem, {classes / width, width}, tolerance, max_sweeps, seed);
  });
  return step;
}

void sweep_gram(const Input<double>& gram, const Input<std::int64_t>& rows,
                const Input<std::int64_t>& labels, const Input<double>& positive_costs,
                const Input<double>& negative_costs, Output<double> duals, Output<double> scores,
                Output<double> gaps, double tolerance, Index sweeps, std::uint32_t seed,
                int threads) {
  const Index samples = labels.size(), classes = gaps.size();
  require(gram.size() == samples * samples && positive_costs.size() == samples &&
              negative_costs.size() == samples && duals.size() == classes * samples &&
              scores.size() == duals.size(),
          "the problem's arrays do not agree");
  const GramProblem problem{gram.data(),
                            samples,
                            classes,
                            rows_of(rows, samples),
                            labels.data(),
                            positive_costs.data(),
                            negative_costs.data(),
                            duals.mutable_data(),
                            scores.mutable_data(),
                            gaps.mutable_data()};
  with_team(threads,
            [&](const Team& team) { sweep_gram_problem(team, problem, tolerance, sweeps, seed); });
}

}  // namespace

// Features are views, so they take their arrays unconverted and keep them alive.
void bind_linear(py::module_& module) {
  using py::arg;
  py::class_<Features>(module, "Features")
      .def_readonly("samples", &Features::samples)
      .def_property_readonly("columns", &Features::columns)
      .def("score", score)
      .def("add", add, arg("rows"), arg("coefficients"), arg("weights").noconvert(), arg("threads"))
      .def("squared_norms", norms_of);
  py::class_<DenseFeatures, Features>(module, "DenseFeatures")
      .def(py::init([](const Output<float>& values) {
             require(values.ndim() == 2 && values.size() > 0, "features must be a matrix");
             return std::make_unique<DenseFeatures>(values.data(), values.shape(0),
                                                    values.shape(1));
           }),
           arg("values").noconvert(), py::keep_alive<1, 2>());
  py::class_<ByteFeatures, Features>(module, "ByteFeatures")
      .def(py::init([](const Output<std::int8_t>& bytes, const Output<float>& steps) {
             require(bytes.ndim() == 2 && bytes.size() > 0 && steps.size() == bytes.shape(0),
                     "features must be a matrix, with a step for each row");
             return std::make_unique<ByteFeatures>(bytes.data(), steps.data(), bytes.shape(0),
                                                   bytes.shape(1));
           }),
           arg("bytes").noconvert(), arg("steps").noconvert(), py::keep_alive<1, 2>(),
           py::keep_alive<1, 3>());
  py::class_<SparseFeatures, Features>(module, "SparseFeatures")
      .def(py::init(&sparse_features), arg("starts").noconvert(), arg("indices").noconvert(),
           arg("values").noconvert(), arg("columns"), arg("threads"), py::keep_alive<1, 2>(),
           py::keep_alive<1, 3>(), py::keep_alive<1, 4>())
      .def("gram", gram_of);
  py::class_<CellPlan>(module, "CellPlan")
      .def(py::init<const Layout&>(), py::keep_alive<1, 2>())
      .def_property_readonly(
          "table_rows", [](const CellPlan& self) { return self.cells.size() * self.layout.bins; })
      .def("fold", fold, arg("weights"), arg("maps"), arg("tables").noconvert(), arg("threads"));
  py::class_<CodeFeatures, Features>(module, "CodeFeatures")
      .def(py::init([](const CellPlan& plan, const py::array& codes, Index table_item_size) {
             require(table_item_size == 0 ||
                         (plan.folds() && (table_item_size == 1 || table_item_size == 4)),
                     "this layout has no such tables");
             return std::make_unique<CodeFeatures>(plan, code_array(codes, plan.layout),
                                                   table_item_size);
           }),
           py::keep_alive<1, 2>(), py::keep_alive<1, 3>());
  module.def("solve_box", solve_box);
  module.def("sweep_gram", sweep_gram, arg("gram"), arg("rows"), arg("labels"),
             arg("positive_costs"), arg("negative_costs"), arg("duals").noconvert(),
             arg("scores").noconvert(), arg("gaps").noconvert(), arg("tolerance"), arg("sweeps"),
             arg("seed"), arg("threads"));
}

}  // namespace sf
