#include <optional>

#include "bindings/arrays.hpp"
#include "drivers/anomaly/cells.hpp"
#include "drivers/anomaly/edge_maps.hpp"
#include "drivers/image/warp.hpp"

namespace sf {
namespace {

std::pair<std::optional<Output<float>>, Output<float>> edge_maps_of(const py::array& array,
                                                                    const Input<float>& filters,
                                                                    std::optional<Index> cell,
                                                                    std::optional<float> black,
                                                                    int threads) {
  const ImageBatch image = image_batch(array);
  const Index step = cell.value_or(2);
  require(image.count == 1 && filters.size() == kEdgeFilters * kEdgeSide * kEdgeSide &&
              (step == 2 || step == 4 || step == 8),
          "edge maps need one image, 16 filters of 7×7 and cells of 2, 4 or 8 pixels");
  std::optional<Output<float>> maps;
  if (cell) {
    maps =
        Output<float>({divide_up(image.height(), step), divide_up(image.width(), step), kEdgeMaps});
  }
  Output<float> half({image.channels(), divide_up(image.height(), 2), divide_up(image.width(), 2)});
  float *map_data = maps ? maps->mutable_data() : nullptr, *half_data = half.mutable_data();
  with_team(threads, [&](const Team& team) {
    edge_maps(team, image, filters.data(), step, black, map_data, half_data);
  });
  return {maps, half};
}

Output<float> descriptors_of(const Input<float>& edges, const Input<float>& colors, float floor,
                             const Input<float>& weights, const Input<float>& biases, int threads) {
  require(edges.ndim() == 3 && edges.size() > 0 && edges.shape(2) == kEdgeMaps &&
              colors.ndim() == 3 && colors.shape(1) == edges.shape(0) &&
              colors.shape(2) == edges.shape(1),
          "each cell must have 32 edge maps and its colours");
  const CellMaps maps{edges.shape(0), edges.shape(1), colors.shape(0), edges.data(), colors.data()};
  const Index inputs = kContextCells * (kEdgeMaps + maps.channels);
  require(biases.size() > 0 && weights.size() == biases.size() * inputs,
          "each output must have a bias, and a weight for each value of five cells");
  const Affine projection(weights.data(), biases.data(), biases.size(), inputs, false);
  Output<float> descriptors({maps.rows, maps.columns, projection.outputs()});
  float* data = descriptors.mutable_data();
  with_team(threads,
            [&](const Team& team) { describe_cells(team, maps, floor, projection, data); });
  return descriptors;
}

bool are_below(const Input<Index>& indices, Index count) {
  return std::all_of(indices.data(), indices.data() + indices.size(),
                     [&](Index i) { return 0 <= i && i < count; });
}

Output<float> distances_of(const Input<float>& descriptors, const Input<Index>& places,
                           const Input<float>& means, const Input<Index>& regions,
                           const Input<float>& whiteners, int threads) {
  require(descriptors.size() == places.size() * kEdgeMaps &&
              means.size() == regions.size() * kEdgeMaps && are_below(places, regions.size()) &&
              are_below(regions, whiteners.size() / (kEdgeMaps * kEdgeMaps)),
          "each descriptor must have a place, and each place a mean and a region");
  Output<float> distances(places.size());
  float* data = distances.mutable_data();
  with_team(threads, [&](const Team& team) {
    gaussian_distances(team, descriptors.data(), places.size(), places.data(), means.data(),
                       regions.data(), whiteners.data(), data);
  });
  return distances;
}

Output<float> warped(const Input<float>& planes, const Input<double>& matrix, Index height,
                     Index width, int threads) {
  require(planes.ndim() == 3 && planes.size() > 0 && matrix.size() >= 6 && height > 0 && width > 0,
          "a warp needs planes, two rows of a matrix and a size");
  const Index count = planes.shape(0);
  Output<float> result({count, height, width});
  float* data = result.mutable_data();
  with_team(threads, [&](const Team& team) {
    warp(team, {planes.data(), count, planes.shape(1), planes.shape(2)}, matrix.data(),
         {data, count, height, width});
  });
  return result;
}

}  // namespace

void bind_anomaly(py::module_& module) {
  module.def("edge_maps", edge_maps_of);
  module.def("describe_cells", descriptors_of);
  module.def("gaussian_distances", distances_of);
  module.def("warp", warped);
}

}  // namespace sf
