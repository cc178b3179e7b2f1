#include "bindings/arrays.hpp"
#include "bindings/pooling.hpp"
#include "drivers/contrast.hpp"
#include "drivers/extractor.hpp"
#include "drivers/local_coding.hpp"

namespace sf {
namespace {

using AffineArrays = std::pair<Input<float>, Input<float>>;
using Pair = std::array<Index, 2>;

Affine make_affine(const AffineArrays& arrays, Index inputs, bool centred) {
  const auto& [weights, biases] = arrays;
  require(biases.size() > 0 && weights.size() == biases.size() * inputs,
          "each filter must have a bias, and a weight for each value of a patch");
  return {weights.data(), biases.data(), biases.size(), inputs, centred};
}

void require_window(Index window) {
  require(window > 0 && window % 2 == 1 && window < 1024, "the window must be small and odd");
}

void extract(const py::array& array, Pair size, Pair stride, float contrast_floor,
             const AffineArrays& filters, const AffineArrays& whitening, int coding,
             float parameter, Index neighbours, const Input<float>& atoms, Index contrast_window,
             Index kept_bytes, const LevelArrays& levels, bool takes_maximum, Output<float> out,
             int threads) {
  const ImageBatch images = image_batch(array);
  require(size[0] > 0 && size[1] > 0 && size[0] <= images.height() && size[1] <= images.width(),
          "a patch must fit in the image");
  require(stride[0] > 0 && stride[1] > 0 && std::max(stride[0], stride[1]) <= 2 * kMaxSide,
          "strides must be positive");
  require(coding >= 0 && coding <= int(Coding::locally_linear), "there is no such coding");
  const Index inputs = images.channels() * size[0] * size[1];
  Layer layer{{stride[0], stride[1], size[0], size[1]},
              contrast_floor,
              make_affine(filters, inputs, contrast_floor > 0),
              {},
              Coding(coding),
              parameter,
              neighbours,
              atoms.data()};
  if (layer.coding >= Coding::cosine && layer.coding != Coding::nearest) {
    require(whitening.second.size() == inputs, "the coding needs a whitening");
    layer.whitening.emplace(make_affine(whitening, inputs, false));
  }
  require(layer.coding != Coding::locally_linear ||
              (atoms.size() == filters.first.size() && neighbours > 0 &&
               neighbours <= std::min(kMaxNeighbours, layer.maps())),
          "the coding needs atoms, and no more neighbours than those");
  if (contrast_window != 0) {
    require_window(contrast_window);
    require(layer.coding == Coding::rectifier,
            "only rectified maps have their contrast normalised");
  }
  const Pooling pooling =
      make_pooling(levels, takes_maximum, (images.height() - size[0]) / stride[0] + 1,
                   (images.width() - size[1]) / stride[1] + 1);
  require(out.size() == images.count * layer.maps() * pooling.cells(), "the output does not fit");
  float* pooled = out.mutable_data();
  with_team(threads, [&](const Team& team) {
    extract_pooled(team, layer, {contrast_window, kept_bytes}, pooling, images, pooled);
  });
}

void normalize_patches(Output<float> patches, float floor) {
  require(patches.ndim() == 2 && patches.size() > 0, "patches must be a matrix");
  std::vector<float> gains(patches.shape(0));
  kernels<CodingKernels>().normalize(patches.mutable_data(), patches.shape(0), patches.shape(1),
                                     floor, gains.data());
}

Output<float> normalize_maps(const Input<float>& maps, Index window, int threads) {
  require(maps.ndim() == 4 && maps.size() > 0, "maps must be a 4-D array that is not empty");
  require(maps.shape(2) <= kMaxSide && maps.shape(3) <= kMaxSide, "maps are too large");
  require_window(window);
  const Index count = maps.shape(0), depth = maps.shape(1), height = maps.shape(2),
              width = maps.shape(3);
  Output<float> normalized({count, depth, height, width});
  float* data = normalized.mutable_data();
  with_team(threads, [&](const Team& team) {
    normalize_contrast(team, maps.data(), count, depth, height, width, window, data);
  });
  return normalized;
}

}  // namespace

void bind_extraction(py::module_& module) {
  using namespace py::literals;
  module.def("extract_pooled", extract, "images"_a, "size"_a, "stride"_a, "contrast_floor"_a,
             "filters"_a, "whitening"_a, "coding"_a, "parameter"_a, "neighbours"_a, "atoms"_a,
             "contrast_window"_a, "kept_bytes"_a, "levels"_a, "takes_maximum"_a,
             "out"_a.noconvert(), "threads"_a);
  module.def("normalize_patches", normalize_patches, "patches"_a.noconvert(), "floor"_a);
  module.def("normalize_contrast", normalize_maps);
}

}  // namespace sf
