#include "drivers/conv/filtering.hpp"

#include "bindings/arrays.hpp"
#include "drivers/conv/patch_moments.hpp"

namespace sf {
namespace {

// One (banks, filters, channels, height, width) array per stage.
using Filters = std::vector<Input<float>>;

std::vector<FilterBanks> stages_of(const Filters& filters, const ImageBatch& images) {
  std::vector<FilterBanks> stages;
  Index maps = 1;
  for (const auto& stage : filters) {
    require(stage.ndim() == 5 && stage.size() > 0, "a stage's filters must be a 5-D array");
    const FilterBanks banks{stage.data(),   stage.shape(0), stage.shape(1),
                            stage.shape(2), stage.shape(3), stage.shape(4)};
    require(banks.channels == (stages.empty() ? images.channels() : 1),
            "filters must have as many channels as their input");
    require(banks.banks == 1 || banks.banks == maps,
            "a stage must have one bank, or one for each input map");
    maps *= banks.filters;
    require(maps < kMaxSide, "the network makes too many maps");
    stages.push_back(banks);
  }
  return stages;
}

void require_patch(const ImageBatch& images, Index height, Index width) {
  require(height > 0 && width > 0 && height <= images.height() && width <= images.width(),
          "a patch must fit in the image");
}

Output<float> correlate_images(const py::array& array, const Filters& filters, bool separable,
                               int threads) {
  const ImageBatch images = image_batch(array);
  const Network network = make_network(stages_of(filters, images), separable);
  Output<float> maps(
      {images.count, map_count(network, network.size()), images.height(), images.width()});
  float* data = maps.mutable_data();
  with_team(threads, [&](const Team& team) { correlate(team, network, images, data); });
  return maps;
}

void encode_images(const py::array& array, const Filters& filters, bool separable, bool as_bytes,
                   bool settles_ties, const py::array& out, int threads) {
  const ImageBatch images = image_batch(array);
  const Network network = make_hash_network(stages_of(filters, images), separable, as_bytes,
                                            settles_ties, images.height(), images.width());
  const CodeArray codes = code_array(out);
  require(out.writeable() && !network.empty() && network.back().filters <= 8 * codes.item_size() &&
              codes.count == images.count && codes.maps == map_count(network, network.size() - 1) &&
              codes.height == images.height() && codes.width == images.width(),
          "the output does not fit the network's codes");
  with_team(threads, [&](const Team& team) { encode(team, network, images, codes); });
}

void pool_in_place(const py::array& array, Index size, int threads) {
  const CodeArray codes = code_array(array);
  require(array.writeable(), "the codes must be writeable");
  with_team(threads, [&](const Team& team) { pool_codes(team, codes, size); });
}

Output<float> patches_of(const py::array& array, Index height, Index width, Index row_stride,
                         Index column_stride, int threads) {
  const ImageBatch images = image_batch(array);
  require_patch(images, height, width);
  require(
      row_stride > 0 && column_stride > 0 && std::max(row_stride, column_stride) <= 2 * kMaxSide,
      "strides must be positive");
  Output<float> patches({images.count, (images.height() - height) / row_stride + 1,
                         (images.width() - width) / column_stride + 1, images.channels(), height,
                         width});
  float* data = patches.mutable_data();
  with_team(threads, [&](const Team& team) {
    extract_patches(team, images, {row_stride, column_stride, height, width}, data);
  });
  return patches;
}

Output<double> moments_of(const py::array& array, const Filters& filters, bool separable,
                          Index height, Index width, bool per_map, int threads) {
  const ImageBatch images = image_batch(array);
  const Network network = make_network(stages_of(filters, images), separable);
  require_patch(images, height, width);
  const Index size = (network.empty() ? images.channels() : 1) * height * width;
  Output<double> totals({per_map ? map_count(network, network.size()) : 1, 1 + size, size});
  double* data = totals.mutable_data();
  std::fill_n(data, totals.size(), 0.0);
  with_team(threads, [&](const Team& team) {
    add_patch_moments(team, network, images, height, width, per_map, data);
  });
  return totals;
}

}  // namespace

void bind_filtering(py::module_& module) {
  module.def("correlate", correlate_images);
  module.def("encode", encode_images);
  module.def("pool_codes", pool_in_place);
  module.def("extract_patches", patches_of);
  module.def("patch_moments", moments_of);
}

}  // namespace sf
