// From images to pooled codes. The maps exist only in scratch memory, a wave of tiles at a time.
#pragma once

#include <map>

#include "drivers/image/pooling.hpp"
#include "drivers/pooled/coder.hpp"

namespace sf {

// Local contrast normalisation between the rectifier and the pooling. It needs all of an image
// before any of it is pooled, so codes beyond `kept_bytes` a thread are computed twice.
struct ContrastSettings {
  Index window;  // 0 for none
  Index kept_bytes;
};

struct Extraction {
  Layer layer;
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

// One way of looking at all the images, such as in a mirror. Views have as many cells.
struct View {
  ImageBatch images;
  Pooling pooling;
};

// What becomes of an image's row, which is the mean of its views' rows.
struct RowOutput {
  bool unit_length;
  const float *means, *scales;  // if given, a value becomes (value - mean) / scale
  float* values;                // [image][column]; or if null, the same as
  std::int8_t* bytes;           // multiples of
  float* steps;                 // one step an image
};

void extract_pooled(const Team& team, const Extraction& extraction, const Winograd* winograd,
                    const std::vector<View>& views, const RowOutput& output);

}  // namespace sf
