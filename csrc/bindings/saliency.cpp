#include "drivers/image/saliency.hpp"

#include "bindings/common.hpp"

namespace sf {
namespace {

Output<float> distances_of(const Input<float>& planes, Index neighbours, int threads) {
  require(planes.ndim() == 4 && planes.size() > 0 && planes.shape(2) <= 1024 &&
              planes.shape(3) <= 1024 && neighbours > 0,
          "planes must be a 4-D array of small images");
  const Index count = planes.shape(0), channels = planes.shape(1);
  const Index height = planes.shape(2), width = planes.shape(3);
  Output<float> distances({count, height, width});
  float* data = distances.mutable_data();
  with_team(threads, [&](const Team& team) {
    nearest_patch_distances(team, planes.data(), count, channels, height, width, neighbours, data);
  });
  return distances;
}

}  // namespace

void bind_saliency(py::module_& module) { module.def("nearest_patch_distances", distances_of); }

}  // namespace sf
