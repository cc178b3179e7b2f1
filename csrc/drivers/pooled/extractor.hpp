// From images to pooled codes. The maps exist only in scratch memory, a wave of tiles at a time.
#pragma once

#include <map>

#include "drivers/image/pooling.hpp"
#include "drivers/pooled/patch_coder.hpp"

namespace sf {

// Local contrast normalisation between the rectifier and the pooling. It needs all of an image
// before any of it is pooled, so codes beyond `kept_bytes` a thread are computed twice.
struct ContrastSettings {
  Index window;  // 0 for none
  Index kept_bytes;
};

struct PooledLayer {
  PatchCoding layer;
  ContrastSettings contrast;
  bool second_order;                         // pools the products of pairs of maps
  bool takes_root;                           // of the pooled values, keeping their signs
  std::optional<Affine> projection;          // of each cell's maps, after that
  std::map<Index, Winograd> winograds = {};  // by their taps, as calls have needed them

  // The values of each cell. A row is (cells, pairs) if second order, and else (maps, cells).
  Index cell_width() const;
  // Returns the transformed filters for images of some height, or null if they do not pay. What it
  // returns stays valid, but two threads must not call it at once.
  const Winograd* winograd_for(Index height);
};

// One version of all the images, such as the mirrored one. All views have the same number of cells.
struct View {
  ImageBatch images;
  Pooling pooling;
};

// How each image's row, the mean of its views' rows, is scaled and where it is written.
struct RowOutput {
  bool unit_length;
  const float *means, *scales;  // if given, a value becomes (value - mean) / scale
  float* values;                // [image][column], or null to write int8 instead
  std::int8_t* bytes;           // [image][column], in multiples of the image's step
  float* steps;                 // one per image
};

void extract_pooled(const Team& team, const PooledLayer& layer, const Winograd* winograd,
                    const std::vector<View>& views, const RowOutput& output);

}  // namespace sf
