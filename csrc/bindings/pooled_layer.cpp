#include "bindings/arrays.hpp"
#include "bindings/pooling.hpp"
#include "drivers/pooled/contrast.hpp"
#include "drivers/pooled/extractor.hpp"

namespace sf {
namespace {

using AffineArrays = std::pair<Input<float>, Input<float>>;
using Pair = std::array<Index, 2>;

std::span<const float> span_of(const Input<float>& array) {
  return {array.data(), std::size_t(array.size())};
}

AffineSpans spans_of(const AffineArrays& arrays) {
  return {span_of(arrays.first), span_of(arrays.second)};
}

PooledLayer make_layer(Index channels, Pair size, Pair stride, float contrast_floor,
                       const AffineArrays& filters, const AffineArrays& whitening, Coding coding,
                       float parameter, Index neighbours, const Input<float>& atoms,
                       Index contrast_window, Index kept_bytes, bool second_order, bool matrix_log,
                       bool takes_root, const std::optional<AffineArrays>& projection) {
  return PooledLayer({
      .channels = channels,
      .size = size,
      .stride = stride,
      .contrast_floor = contrast_floor,
      .filters = spans_of(filters),
      .whitening = spans_of(whitening),
      .coding = coding,
      .parameter = parameter,
      .neighbours = neighbours,
      .atoms = span_of(atoms),
      .contrast_window = contrast_window,
      .kept_bytes = kept_bytes,
      .second_order = second_order,
      .matrix_log = matrix_log,
      .takes_root = takes_root,
      .projection = projection ? std::optional(spans_of(*projection)) : std::nullopt,
  });
}

// `out` is float32, or int8 if `steps` are given.
void extract(PooledLayer& layer, const std::vector<std::pair<py::array, LevelArrays>>& arrays,
             bool takes_maximum, bool unit_length, const std::optional<AffineArrays>& standard,
             py::array out, std::optional<Output<float>> steps, int threads) {
  require(!arrays.empty() && !(takes_maximum && layer.second_order), "there is no such pooling");
  std::vector<View> views;
  for (const auto& [array, levels] : arrays) {
    const ImageBatch images = image_batch(array);
    const auto [height, width] = layer.map_size(images);
    views.push_back({images, make_pooling(levels, takes_maximum, height, width)});
    require(views.back().images.count == views[0].images.count &&
                views.back().pooling.cells() == views[0].pooling.cells(),
            "views must have the same images and cells");
  }
  const Index count = views[0].images.count, width = layer.cell_width() * views[0].pooling.cells();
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
  // Holding the GIL keeps other threads out of this call.
  const Winograd* winograd = layer.winograd_for(layer.map_size(views[0].images)[0]);
  with_team(threads,
            [&](const Team& team) { extract_pooled(team, layer, winograd, views, output); });
}

void normalize_patches(Output<float> patches, float floor) {
  require(patches.ndim() == 2 && patches.size() > 0, "patches must be a matrix");
  std::vector<float> gains(patches.shape(0));
  kernels<CodingKernels>().normalize(patches.mutable_data(), patches.shape(0), patches.shape(1),
                                     floor, gains.data());
}

Output<float> normalize_maps(const py::array& array, Index window, int threads) {
  const ImageBatch maps = image_batch(array);
  require_contrast_window(window);
  Output<float> normalized({maps.count, maps.channels(), maps.height(), maps.width()});
  float* data = normalized.mutable_data();
  with_team(threads, [&](const Team& team) { normalize_contrast(team, maps, window, data); });
  return normalized;
}

}  // namespace

void bind_pooled_layer(py::module_& module) {
  using namespace py::literals;
  py::native_enum<Coding>(module, "Coding", "enum.Enum")
      .value("rectifier", Coding::rectifier)
      .value("soft_threshold", Coding::soft_threshold)
      .value("cosine", Coding::cosine)
      .value("triangle", Coding::triangle)
      .value("vq", Coding::vq)
      .value("llc", Coding::llc)
      .value("linear", Coding::linear)
      .value("sparse", Coding::sparse)
      .finalize();
  py::class_<PooledLayer>(module, "PooledLayer")
      .def(py::init(&make_layer), "channels"_a, "size"_a, "stride"_a, "contrast_floor"_a,
           "filters"_a, "whitening"_a, "coding"_a, "parameter"_a, "neighbours"_a, "atoms"_a,
           "contrast_window"_a, "kept_bytes"_a, "second_order"_a, "matrix_log"_a, "takes_root"_a,
           "projection"_a)
      .def("run", extract, "views"_a, "takes_maximum"_a, "unit_length"_a, "standard"_a, "out"_a,
           "steps"_a.noconvert(), "threads"_a);
  module.def("normalize_patches", normalize_patches, "patches"_a.noconvert(), "floor"_a);
  module.def("normalize_contrast", normalize_maps);
}

}  // namespace sf
