// An array of hash codes: (images, maps, height, width), each image contiguous.
#pragma once

#include "kernels/isa.hpp"

namespace sf {

struct CodeArray {
  char* data;
  Index count, maps, height, width;
  Index image_stride;  // in bytes
  bool wide;           // uint16, not uint8

  Index item_size() const { return wide ? 2 : 1; }
  char* map(Index image, Index index) const {
    return data + image * image_stride + index * height * width * item_size();
  }
};

}  // namespace sf
