// From images to pooled codes. The maps exist only in scratch memory, a wave of tiles at a time.
#pragma once

#include "drivers/image/pooling.hpp"
#include "drivers/pooled/layer.hpp"

namespace sf {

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
