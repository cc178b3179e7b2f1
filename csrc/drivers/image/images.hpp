// A batch of images in a caller's array, and the tiles that large ones are cut into.
#pragma once

#include <algorithm>
#include <stdexcept>

#include "drivers/runtime/buffer.hpp"
#include "drivers/runtime/dispatch.hpp"
#include "kernels/pixels.hpp"

namespace sf {

// The side of an image is limited so that offsets inside a tile fit 32 bits.
constexpr Index kMaxSide = Index(1) << 30;

struct Rect {
  Index y, x, height, width;

  Index area() const { return height * width; }
  bool operator==(const Rect& other) const {
    return y == other.y && x == other.x && height == other.height && width == other.width;
  }
};

struct ImageBatch {
  PixelView first;
  Index count;

  Index height() const { return first.height; }
  Index width() const { return first.width; }
  Index channels() const { return first.channels; }

  // Writes part of an image as one float plane per channel.
  void load(Index image, Rect part, float* planes, Index pitch, Index plane_stride) const {
    PixelView view = first;
    view.data += image * view.image_stride + part.y * view.row_stride + part.x * view.column_stride;
    view.height = part.height;
    view.width = part.width;
    if (!kernels<PixelKernels>().load_planes(view, planes, pitch, plane_stride)) {
      throw std::invalid_argument(
          "The images contain NaN, infinity or a value beyond 1e30. Replace such pixels, for "
          "example with numpy.nan_to_num(X, posinf=0, neginf=0), or drop their images.");
    }
  }
};

// Cuts a rectangle into nearly equal tiles of about `area` pixels, whole vectors wide.
class Tiling {
 public:
  // A dozen float planes of this size stay in the L2 cache.
  static constexpr Index kArea = 8192;

  Tiling(Index height, Index width, Index area = kArea) : height_(height), width_(width) {
    const Index widest = std::max<Index>(192, area / height);
    columns_ = divide_up(width, widest);
    tile_width_ = columns_ == 1 ? width : round_up(divide_up(width, columns_), kMaxLanes);
    columns_ = divide_up(width, tile_width_);
    tile_height_ = divide_up(height, divide_up(height, divide_up(area, tile_width_)));
  }

  Index count() const { return columns_ * divide_up(height_, tile_height_); }

  Rect operator[](Index tile) const { return at(tile / columns_, tile % columns_); }

  // The same tiles in another order: the left column, the right column, and then the rest row by
  // row. Consecutive tiles then mostly have the same shape and borders, and can share one plan.
  Rect edges_first(Index i) const {
    const Index rows = count() / columns_;
    if (i < rows) return at(i, 0);
    if (i < 2 * rows) return at(i - rows, columns_ - 1);
    const Index inner = i - 2 * rows, inner_columns = columns_ - 2;
    return at(inner / inner_columns, 1 + inner % inner_columns);
  }

 private:
  Rect at(Index row, Index column) const {
    const Index y = row * tile_height_, x = column * tile_width_;
    return {y, x, std::min(tile_height_, height_ - y), std::min(tile_width_, width_ - x)};
  }

  Index height_, width_, tile_height_, tile_width_, columns_;
};

}  // namespace sf
