// One layer of a pooled network, checked and laid out for the kernels.
#pragma once

#include <array>
#include <map>
#include <span>

#include "drivers/pooled/patch_coder.hpp"

namespace sf {

// x -> x Wᵀ + b, in a caller's arrays. The weights are (outputs, inputs).
struct AffineSpans {
  std::span<const float> weights, biases;
};

// What a layer is built from. The layer copies every array.
struct LayerSettings {
  Index channels;
  std::array<Index, 2> size, stride;  // of the patches, down and across
  float contrast_floor;
  AffineSpans filters, whitening;
  Coding coding;
  float parameter;
  Index neighbours;
  std::span<const float> atoms;
  Index contrast_window, kept_bytes;
  bool second_order, matrix_log, takes_root;
  std::optional<AffineSpans> projection;
};

struct PooledLayer {
  // Throws std::invalid_argument if the settings do not agree.
  explicit PooledLayer(const LayerSettings& settings);

  // The number of values per cell. A row is (cells, pairs) if second order, else (maps, cells).
  Index cell_width() const;
  // The height and width of the maps. Throws if the layer cannot take these images.
  std::array<Index, 2> map_size(const ImageBatch& images) const;
  // Returns the transformed filters for maps of some height, or null if they do not pay. What it
  // returns stays valid, but two threads must not call it at once.
  const Winograd* winograd_for(Index map_height);

  PatchCoding patches;
  // Local contrast normalisation between the rectifier and the pooling, or 0 for none. It needs all
  // of an image before any is pooled, so codes beyond `kept_bytes` per thread are computed twice.
  Index contrast_window, kept_bytes;
  bool second_order;                 // pools the products of pairs of maps
  bool matrix_log;                   // of those, summed over the views; it comes before the root
  bool takes_root;                   // of the pooled values, keeping their signs
  std::optional<Affine> projection;  // of each cell's maps, after the root

 private:
  std::map<Index, Winograd> winograds_;  // by their taps, built when a call first needs them
};

}  // namespace sf
