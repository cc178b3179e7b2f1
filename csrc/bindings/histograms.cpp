#include "drivers/histogram/csr_output.hpp"

#include <limits>
#include <numeric>

#include "bindings/arrays.hpp"

namespace sf {
namespace {

Output<std::int64_t> piece_sizes(const Layout& layout, const py::array& array, int threads) {
  const CodeArray codes = code_array(array, layout);
  Output<std::int64_t> sizes({codes.count, codes.maps * Index(layout.bands.size())});
  std::int64_t* data = sizes.mutable_data();
  with_team(threads, [&](const Team& team) { count_entries(team, layout, codes, data); });
  return sizes;
}

template <class Column>
void write_pieces(const Layout& layout, const py::array& array, const Input<std::int64_t>& starts,
                  Output<Column> columns, Output<float> values, int threads) {
  const CodeArray codes = code_array(array, layout);
  const Index pieces = codes.count * codes.maps * layout.bands.size();
  const std::int64_t* offsets = starts.data();
  require(starts.size() == pieces + 1 && offsets[0] >= 0 &&
              std::is_sorted(offsets, offsets + pieces + 1) &&
              offsets[pieces] <= std::min(columns.size(), values.size()) &&
              codes.maps * layout.map_width() <= std::numeric_limits<Column>::max(),
          "the output does not fit the histograms");
  Column* column_data = columns.mutable_data();
  float* value_data = values.mutable_data();
  with_team(threads, [&](const Team& team) {
    write_entries(team, layout, codes, offsets, column_data, value_data);
  });
}

// Returns the pieces' starts, the columns and the values.
py::tuple build_pieces(const Layout& layout, const py::array& array, int threads) {
  const CodeArray codes = code_array(array, layout);
  require(codes.maps * layout.map_width() <= std::numeric_limits<std::int32_t>::max(),
          "there are too many columns");
  const Index pieces = codes.count * codes.maps * layout.bands.size();
  Output<std::int64_t> starts(pieces + 1);
  std::int64_t* offsets = starts.mutable_data();
  const auto staged = with_team(
      threads, [&](const Team& team) { return StagedEntries(team, layout, codes, offsets + 1); });
  offsets[0] = 0;
  std::partial_sum(offsets, offsets + pieces + 1, offsets);
  Output<std::int32_t> columns(offsets[pieces]);
  Output<float> values(offsets[pieces]);
  std::int32_t* column_data = columns.mutable_data();
  float* value_data = values.mutable_data();
  with_team(threads,
            [&](const Team& team) { staged.copy(team, offsets, column_data, value_data); });
  return py::make_tuple(starts, columns, values);
}

template <class Column>
void bind_writer(py::class_<Layout>& layout) {
  layout.def("write_pieces", write_pieces<Column>, py::arg("codes"), py::arg("starts"),
             py::arg("columns").noconvert(), py::arg("values").noconvert(), py::arg("threads"));
}

}  // namespace

void bind_histograms(py::module_& module) {
  py::native_enum<Norm>(module, "Norm", "enum.Enum")
      .value("none", Norm::none)
      .value("l2", Norm::l2)
      .value("hellinger", Norm::hellinger)
      .value("tied_rank", Norm::tied_rank)
      .finalize();
  py::class_<Layout> layout(module, "Layout");
  layout.def(
      py::init([](Index height, Index width, int bits, const Spans& rows, const Spans& columns,
                  bool averaged, const Input<std::int32_t>& pools, Index pool_count, Norm norm) {
        return Layout(height, width, bits, rows, columns, averaged,
                      {pools.data(), pools.data() + pools.size()}, pool_count, norm);
      }));
  layout.def_property_readonly("map_width", &Layout::map_width);
  layout.def_property_readonly("max_entries", [](const Layout& self) {
    Index total = 0;
    for (const Band& band : self.bands) total += band.max_entries;
    return total;
  });
  layout.def("piece_sizes", piece_sizes);
  layout.def("build_pieces", build_pieces);
  bind_writer<std::int32_t>(layout);
  bind_writer<std::int64_t>(layout);
}

}  // namespace sf
