#include "bindings/arrays.hpp"
#include "bindings/pooling.hpp"
#include "drivers/pooled/contrast.hpp"
#include "drivers/pooled/extractor.hpp"
#include "drivers/pooled/llc.hpp"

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

PooledLayer make_extraction(Index channels, Pair size, Pair stride, float contrast_floor,
                            const AffineArrays& filters, const AffineArrays& whitening, int coding,
                            float parameter, Index neighbours, const Output<float>& atoms,
                            Index contrast_window, Index kept_bytes, bool second_order,
                            bool takes_root, const std::optional<AffineArrays>& projection) {
  require(std::min({channels, size[0], size[1], stride[0], stride[1]}) > 0 &&
              std::max({channels, size[0], size[1]}) <= 1 << 20 &&
              std::max(stride[0], stride[1]) <= 2 * kMaxSide,
          "sizes and strides must be positive");
  require(coding >= 0 && coding <= int(Coding::given), "there is no such coding");
  const bool is_given = Coding(coding) == Coding::given;
  const Index inputs = is_given ? 0 : channels * size[0] * size[1];
  PooledLayer extraction{{{stride[0], stride[1], size[0], size[1]},
                          contrast_floor,
                          make_affine(filters, inputs, !is_given && contrast_floor > 0),
                          {},
                          Coding(coding),
                          parameter,
                          neighbours,
                          atoms.data()},
                         {contrast_window, kept_bytes},
                         second_order,
                         takes_root,
                         {}};
  PatchCoding& layer = extraction.layer;
  if (layer.coding == Coding::cosine || layer.coding == Coding::triangle ||
      layer.coding == Coding::llc) {
    require(whitening.second.size() == inputs, "the coding needs a whitening");
    layer.whitening.emplace(make_affine(whitening, inputs, false));
  }
  require(layer.coding != Coding::llc || (atoms.size() == filters.first.size() && neighbours > 0 &&
                                          neighbours <= std::min(kMaxNeighbours, layer.maps())),
          "the coding needs atoms, and no more neighbours than those");
  if (contrast_window != 0) {
    require_window(contrast_window);
    require(layer.coding == Coding::rectifier && !second_order,
            "only rectified maps have their contrast normalised");
  }
  if (projection) {
    require(!second_order, "products cannot be projected");
    extraction.projection.emplace(make_affine(*projection, layer.maps(), false));
  }
  return extraction;
}

View make_view(const PatchCoding& layer, const py::array& array, const LevelArrays& levels,
               bool takes_maximum) {
  const ImageBatch images = image_batch(array);
  const Rect& patch = layer.patch;
  require(patch.height <= images.height() && patch.width <= images.width(),
          "a patch must fit in the image");
  require(layer.coding == Coding::given
              ? images.channels() == layer.maps()
              : images.channels() * patch.area() == layer.filters.inputs(),
          "the images must have the channels of the layer");
  return {images,
          make_pooling(levels, takes_maximum, (images.height() - patch.height) / patch.y + 1,
                       (images.width() - patch.width) / patch.x + 1)};
}

// `out` is float32, or int8 if `steps` are given.
void extract(PooledLayer& extraction, const std::vector<std::pair<py::array, LevelArrays>>& arrays,
             bool takes_maximum, bool unit_length, const std::optional<AffineArrays>& standard,
             py::array out, std::optional<Output<float>> steps, int threads) {
  require(!arrays.empty() && !(takes_maximum && extraction.second_order),
          "there is no such pooling");
  std::vector<View> views;
  for (const auto& [array, levels] : arrays) {
    views.push_back(make_view(extraction.layer, array, levels, takes_maximum));
    require(views.back().images.count == views[0].images.count &&
                views.back().pooling.cells() == views[0].pooling.cells(),
            "views must have the same images and cells");
  }
  const Index count = views[0].images.count,
              width = extraction.cell_width() * views[0].pooling.cells();
  require(out.size() == count * width && is_aligned(out) &&
              (steps ? Output<std::int8_t>::check_(out) && steps->size() == count
                     : Output<float>::check_(out)),
          "the output does not fit");
  require(!standard || (standard->first.size() == width && standard->second.size() == width),
          "each feature must have a mean and a scale");
  const RowOutput output{unit_length,
                         standard ? standard->first.data() : nullptr,
                         standard ? standard->second.data() : nullptr,
                         steps ? nullptr : static_cast<float*>(out.mutable_data()),
                         static_cast<std::int8_t*>(out.mutable_data()),
                         steps ? steps->mutable_data() : nullptr};
  const Winograd* winograd = extraction.winograd_for(views[0].images.height());  // under the GIL
  with_team(threads,
            [&](const Team& team) { extract_pooled(team, extraction, winograd, views, output); });
}

void normalize_patches(Output<float> patches, float floor) {
  require(patches.ndim() == 2 && patches.size() > 0, "patches must be a matrix");
  std::vector<float> gains(patches.shape(0));
  kernels<CodingKernels>().normalize(patches.mutable_data(), patches.shape(0), patches.shape(1),
                                     floor, gains.data());
}

Output<float> normalize_maps(const py::array& array, Index window, int threads) {
  const ImageBatch maps = image_batch(array);
  require_window(window);
  Output<float> normalized({maps.count, maps.channels(), maps.height(), maps.width()});
  float* data = normalized.mutable_data();
  with_team(threads, [&](const Team& team) { normalize_contrast(team, maps, window, data); });
  return normalized;
}

}  // namespace

void bind_pooled_layer(py::module_& module) {
  using namespace py::literals;
  py::class_<PooledLayer>(module, "PooledLayer")
      .def(py::init(&make_extraction), "channels"_a, "size"_a, "stride"_a, "contrast_floor"_a,
           "filters"_a, "whitening"_a, "coding"_a, "parameter"_a, "neighbours"_a,
           "atoms"_a.noconvert(), "contrast_window"_a, "kept_bytes"_a, "second_order"_a,
           "takes_root"_a, "projection"_a, py::keep_alive<1, 11>())
      .def("run", extract, "views"_a, "takes_maximum"_a, "unit_length"_a, "standard"_a, "out"_a,
           "steps"_a.noconvert(), "threads"_a);
  module.def("normalize_patches", normalize_patches, "patches"_a.noconvert(), "floor"_a);
  module.def("normalize_contrast", normalize_maps);
}

}  // namespace sf
