#include "drivers/anomaly/edge_maps.hpp"

#include <cmath>

#include "drivers/runtime/scratch.hpp"
#include "kernels/rows.hpp"

namespace sf {
namespace {

constexpr Index kTileHeight = 128, kTileWidth = 192;

Index mirrored(Index i, Index length) {
  i = (i % (2 * length) + 2 * length) % (2 * length);
  return i < length ? i : 2 * length - 1 - i;
}

// A run of pixels that may reach beyond an axis, and the pixels inside that it needs.
struct Span {
  Index begin, end, first, last, length;

  Span(Index begin, Index end, Index length)
      : begin(begin), end(end), first(length), last(0), length(length) {
    for (Index i = begin; i < end; ++i) {
      const Index source = i >= 0 && i < length ? i : mirrored(i, length);
      first = std::min(first, source);
      last = std::max(last, source);
    }
  }
  Index origin() const { return std::min(begin, first); }
  Index size() const { return std::max(end, last + 1) - origin(); }

  // Calls `copy(from, to)` for each pixel beyond the axis, counting from the origin.
  template <class Copy>
  void mirror(Copy copy) const {
    for (Index i = begin; i < 0; ++i) copy(mirrored(i, length) - origin(), i - origin());
    for (Index i = length; i < end; ++i) copy(mirrored(i, length) - origin(), i - origin());
  }
};

class TileWorker {
 public:
  TileWorker(const ImageBatch& image, const float* filters, Index cell)
      : image_(image), cell_(cell), side_(std::max<Index>(cell / 2, 2)) {
    constexpr Index kTaps = kEdgeSide * kEdgeSide;
    for (Index tap = kTaps / 2; tap < kTaps; ++tap) {
      // The centre is its own opposite, and so is counted twice. The gray plane is a sum.
      const float gain = (tap == kTaps / 2 ? 0.5f : 1.0f) / image.channels();
      float weights[kEdgeFilters];
      for (Index i = 0; i < kEdgeFilters; ++i) weights[i] = gain * filters[i * kTaps + tap];
      if (std::all_of(weights, weights + kEdgeFilters, [](float x) { return x == 0; })) continue;
      taps_.push_back(tap);
      weights_.insert(weights_.end(), weights, weights + kEdgeFilters);
    }
    // Twice over, so that it can be read from its middle too.
    for (Index i = 0, length = 2 * cell / side_; i < 2 * length; ++i) {
      window_.push_back((length - std::abs(2 * (i % length) + 1 - length)) * 2.0f /
                        (length * length));
    }
  }

  void load(Rect tile, std::optional<float> black) {
    const Index before = cell_ / 2 + kEdgeRadius;
    const Span rows(tile.y - before, tile.y + round_up(tile.height, cell_) + before,
                    image_.height());
    // One more block may be computed than is needed.
    const Span columns(tile.x - before, tile.x + round_up(tile.width, cell_) + before + side_,
                       image_.width());
    pitch_ = round_up(columns.size(), kMaxLanes);
    plane_size_ = rows.size() * pitch_;
    grow(planes_, image_.channels() * plane_size_);
    const auto at = [&](Index y, Index x) {
      return planes_.data() + (y - rows.origin()) * pitch_ + x - columns.origin();
    };
    image_.load(
        0,
        {rows.first, columns.first, rows.last + 1 - rows.first, columns.last + 1 - columns.first},
        at(rows.first, columns.first), pitch_, plane_size_);
    for (Index channel = 0; channel < image_.channels(); ++channel) {
      float* plane = planes_.data() + channel * plane_size_;
      columns.mirror([&](Index from, Index to) {
        for (Index y = 0; y < plane_size_; y += pitch_) plane[y + to] = plane[y + from];
      });
      rows.mirror([&](Index from, Index to) {
        std::copy_n(plane + from * pitch_, pitch_, plane + to * pitch_);
      });
    }
    if (black) kernels_.take_roots(planes_.data(), image_.channels() * plane_size_, *black);
    corner_ = at(tile.y, tile.x);
  }

  void halve(Rect tile, float* half) {
    const Index height = divide_up(image_.height(), 2), width = divide_up(image_.width(), 2);
    grow(line_, pitch_);
    for (Index channel = 0; channel < image_.channels(); ++channel) {
      for (Index y = 0; y < tile.height; y += 2) {
        kernels_.halve(corner_ + channel * plane_size_ + (y - 1) * pitch_ - 1, pitch_,
                       divide_up(tile.width, 2), line_.data(),
                       half + (channel * height + (tile.y + y) / 2) * width + tile.x / 2);
      }
    }
  }

  // This overwrites the first channel with the sum of all.
  void pool(Rect tile, float* maps) {
    for (Index channel = 1; channel < image_.channels(); ++channel) {
      kernels<RowKernels>().transfer(&planes_[channel * plane_size_], plane_size_, false, true,
                                     planes_.data());
    }
    offsets_.clear();
    for (Index tap : taps_) {
      offsets_.push_back((tap / kEdgeSide - kEdgeRadius) * pitch_ + tap % kEdgeSide - kEdgeRadius);
    }
    // A cell's window covers two bands of blocks, which take turns in the halves of `bands_`.
    const Index rows = divide_up(tile.height, cell_), columns = divide_up(tile.width, cell_);
    const Index step = cell_ / side_, blocks = round_up((columns + 1) * step, 2);
    const Index row_size = blocks * kEdgeMaps, map_width = divide_up(image_.width(), cell_);
    const float* first = corner_ + (side_ / 4 - cell_ / 2) * (pitch_ + 1);
    grow(bands_, 2 * step * row_size);
    grow(line_, row_size);
    for (Index y = 0; y < (rows + 1) * step; ++y) {
      kernels_.respond({first + y * side_ * pitch_, pitch_, blocks, side_, offsets_.data(),
                        weights_.data(), Index(offsets_.size())},
                       &bands_[y % (2 * step) * row_size]);
      if (y + 1 < 2 * step || (y + 1) % step) continue;
      const Index row = (y + 1) / step - 2;
      kernels_.pool(bands_.data(), &window_[row % 2 * step], 2 * step, row_size, blocks, kEdgeMaps,
                    line_.data());
      kernels_.pool(line_.data(), window_.data(), 2 * step, kEdgeMaps, columns, step * kEdgeMaps,
                    maps + ((tile.y / cell_ + row) * map_width + tile.x / cell_) * kEdgeMaps);
    }
  }

 private:
  const EdgeKernels& kernels_ = kernels<EdgeKernels>();
  const ImageBatch& image_;
  Index cell_, side_, pitch_ = 0, plane_size_ = 0;
  const float* corner_ = nullptr;
  std::vector<Index> taps_, offsets_;
  Buffer<float> weights_, window_, planes_;
  UnclearedBuffer<float> bands_, line_;
};

// Returns a multiple of the cell that cuts an axis into nearly equal tiles.
Index tile_length(Index length, Index longest, Index cell) {
  return round_up(divide_up(length, divide_up(length, longest)), cell);
}

}  // namespace

void edge_maps(const Team& team, const ImageBatch& image, const float* filters, Index cell,
               std::optional<float> black, float* maps, float* half) {
  const Index height = tile_length(image.height(), kTileHeight, cell);
  const Index width = tile_length(image.width(), kTileWidth, cell);
  const Index columns = divide_up(image.width(), width);
  const double cycles =
      (image.channels() + (maps ? 160.0 / cell : 0.0)) * image.height() * image.width();
  team.run(divide_up(image.height(), height) * columns, cycles, [&] {
    return [&, worker = TileWorker(image, filters, cell)](Index task) mutable {
      const Index y = task / columns * height, x = task % columns * width;
      const Rect tile{y, x, std::min(height, image.height() - y),
                      std::min(width, image.width() - x)};
      worker.load(tile, black);
      worker.halve(tile, half);
      if (maps) worker.pool(tile, maps);
    };
  });
}

}  // namespace sf
