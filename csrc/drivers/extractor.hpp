// From images to pooled codes. The maps exist only in scratch memory, a wave of tiles at a time.
#pragma once

#include "drivers/coder.hpp"
#include "drivers/pooling.hpp"

namespace sf {

// Local contrast normalisation between the rectifier and the pooling. It needs all of an image
// before any of it is pooled, so codes beyond `kept_bytes` a thread are computed twice.
struct ContrastSettings {
  Index window;  // 0 for none
  Index kept_bytes;
};

// `pooled` is (images, maps, cells).
void extract_pooled(const Team& team, const Layer& layer, ContrastSettings contrast,
                    const Pooling& pooling, const ImageBatch& images, float* pooled);

}  // namespace sf
