#include "bindings/pooling.hpp"

#include "bindings/arrays.hpp"

namespace sf {
namespace {

WindowAxis make_windows(const Input<Index>& starts, const Input<float>& weights, Index length) {
  require(weights.ndim() == 2 && weights.size() > 0 && starts.size() == weights.shape(0),
          "each window must have a start and a row of weights");
  const Windows windows{starts.data(), weights.data(), weights.shape(0), weights.shape(1)};
  require(std::is_sorted(windows.starts, windows.starts + windows.count) &&
              windows.starts[0] >= 0 &&
              windows.starts[windows.count - 1] <= length - windows.length,
          "windows must be in order, and inside the maps");
  return {windows};
}

// `array` is (images, height, width, channels), or with the rows joined (images, 1, area,
// channels).
Output<float> pool_maps(const py::array& array, Index width, const LevelArrays& levels,
                        bool takes_maximum, int threads) {
  const ImageBatch planes = image_batch(array);
  require(
      planes.width() == width || (planes.height() == 1 && width > 0 && planes.width() % width == 0),
      "the maps must be of that width");
  const Pooling pooling =
      make_pooling(levels, takes_maximum, planes.height() * planes.width() / width, width);
  Output<float> pooled({planes.count, planes.channels(), pooling.cells()});
  float* data = pooled.mutable_data();
  with_team(threads, [&](const Team& team) { pool_planes(team, pooling, planes, width, data); });
  return pooled;
}

}  // namespace

Pooling make_pooling(const LevelArrays& levels, bool takes_maximum, Index height, Index width) {
  Pooling pooling{{}, takes_maximum};
  for (const auto& [rows, columns] : levels) {
    pooling.levels.push_back({make_windows(rows.first, rows.second, height),
                              make_windows(columns.first, columns.second, width)});
  }
  return pooling;
}

void bind_pooling(py::module_& module) { module.def("pool_maps", pool_maps); }

}  // namespace sf
