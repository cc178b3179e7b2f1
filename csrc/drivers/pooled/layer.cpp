#include "drivers/pooled/layer.hpp"

#include "drivers/pooled/contrast.hpp"
#include "drivers/pooled/llc.hpp"
#include "drivers/pooled/second_order.hpp"
#include "drivers/runtime/require.hpp"

namespace sf {
namespace {

constexpr Index kMaxPatchSide = 1 << 20;

Affine make_affine(const AffineSpans& spans, Index inputs, bool centred) {
  const Index outputs = std::ssize(spans.biases);
  require(outputs > 0 && std::ssize(spans.weights) == outputs * inputs,
          "each filter must have a bias, and a weight for each value of a patch");
  return {spans.weights.data(), spans.biases.data(), outputs, inputs, centred};
}

PatchCoding make_patch_coding(const LayerSettings& settings) {
  const auto [height, width] = settings.size;
  const auto [down, across] = settings.stride;
  require(std::min({settings.channels, height, width, down, across}) > 0 &&
              std::max({settings.channels, height, width}) <= kMaxPatchSide &&
              std::max(down, across) <= 2 * kMaxSide,
          "sizes and strides must be positive");
  const Coding coding = settings.coding;
  const Index inputs = coding == Coding::sparse ? 0 : settings.channels * height * width;
  PatchCoding patches{
      .patch = {down, across, height, width},
      .contrast_floor = settings.contrast_floor,
      .filters = make_affine(settings.filters, inputs, inputs > 0 && settings.contrast_floor > 0),
      .whitening = {},
      .coding = coding,
      .parameter = settings.parameter,
      .neighbours = settings.neighbours,
      .atoms = {}};
  if (coding == Coding::cosine || coding == Coding::triangle || coding == Coding::llc) {
    require(std::ssize(settings.whitening.biases) == inputs, "the coding needs a whitening");
    patches.whitening.emplace(make_affine(settings.whitening, inputs, false));
  }
  if (coding == Coding::llc) {
    require(settings.atoms.size() == settings.filters.weights.size() && settings.neighbours > 0 &&
                settings.neighbours <= std::min(kMaxNeighbours, patches.maps()),
            "the coding needs atoms, and no more neighbours than atoms");
    patches.atoms.assign(settings.atoms.begin(), settings.atoms.end());
  }
  return patches;
}

}  // namespace

PooledLayer::PooledLayer(const LayerSettings& settings)
    : patches(make_patch_coding(settings)),
      contrast_window(settings.contrast_window),
      kept_bytes(settings.kept_bytes),
      second_order(settings.second_order),
      matrix_log(settings.matrix_log),
      takes_root(settings.takes_root) {
  require(second_order || !matrix_log, "only products have a matrix logarithm");
  if (contrast_window != 0) {
    require_contrast_window(contrast_window);
    require(patches.coding == Coding::rectifier && !second_order,
            "only rectified maps have their contrast normalised");
  }
  if (settings.projection) {
    require(!second_order, "products cannot be projected");
    projection.emplace(make_affine(*settings.projection, patches.maps(), false));
  }
}

Index PooledLayer::cell_width() const {
  if (second_order) return SecondOrder::pairs(patches.maps());
  return projection ? projection->outputs() : patches.maps();
}

std::array<Index, 2> PooledLayer::map_size(const ImageBatch& images) const {
  const Rect& patch = patches.patch;
  require(patch.height <= images.height() && patch.width <= images.width(),
          "a patch must fit in the image");
  require(patches.coding == Coding::sparse
              ? images.channels() == patches.maps()
              : images.channels() * patch.area() == patches.filters.inputs(),
          "the images must have the channels of the layer");
  return {(images.height() - patch.height) / patch.y + 1,
          (images.width() - patch.width) / patch.x + 1};
}

const Winograd* PooledLayer::winograd_for(Index map_height) {
  const Index taps = Winograd::best_taps(patches.filters, patches.patch, map_height);
  if (taps == 0) return nullptr;
  return &winograds_.try_emplace(taps, patches.filters, patches.patch, taps).first->second;
}

}  // namespace sf
