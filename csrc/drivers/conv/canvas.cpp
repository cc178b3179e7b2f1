#include "drivers/conv/canvas.hpp"

namespace sf {

Cover Canvas::cover(Rect region) const {
  Cover result;
  Index next = 0;
  for (Index y = region.y; y < region.y + region.height; ++y) {
    const Index start = at(y, region.x);
    for (next = std::max(next, start); next < start + region.width; next += lanes) {
      result.starts.push_back(std::int32_t(next));
    }
  }
  result.finish();
  return result;
}

}  // namespace sf
