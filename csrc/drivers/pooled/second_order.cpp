#include "drivers/pooled/second_order.hpp"

#include "kernels/matrix.hpp"
#include "kernels/rows.hpp"

namespace sf {

void SecondOrder::add(const Pooling& pooling, const MapTile& tile, Index first, Index step,
                      float* totals) {
  const Rect& place = tile.place;
  Index cells = 0;
  for (const Level& level : pooling.levels) {
    level.rows.for_each_overlap(place.y, place.y + place.height, [&](Overlap down) {
      level.columns.for_each_overlap(place.x, place.x + place.width, [&](Overlap across) {
        const Index cell = cells + down.window * level.columns.count + across.window;
        if (cell % step != first) return;
        starts_.resize(down.count * across.count);
        weights_.resize(starts_.size());
        for (Index y = 0; y < down.count; ++y) {
          const Index row = (down.first + y - place.y) * place.width + across.first - place.x;
          for (Index x = 0; x < across.count; ++x) {
            starts_[y * across.count + x] = (row + x) * tile.pitch;
            weights_[y * across.count + x] = down.weights[y] * across.weights[x];
          }
        }
        add_to_square(tile, totals + cell * square_size(tile.maps));
      });
    });
    cells += level.rows.count * level.columns.count;
  }
}

// The square gains Zᵀ (W Z), in bands of rows that start at the diagonal.
void SecondOrder::add_to_square(const MapTile& tile, float* square) {
  const MatrixKernels& matrices = kernels<MatrixKernels>();
  const Index count = starts_.size(), pitch = square_pitch(tile.maps);
  grow(weighted_, count * tile.pitch);
  kernels<RowKernels>().weigh(tile.values, starts_.data(), weights_.data(), count, tile.maps,
                              weighted_.data(), tile.pitch);
  for (Index top = 0; top < tile.maps; top += kMaxLanes) {
    float* band = square + top * pitch + top;
    matrices.multiply({std::min(kMaxLanes, tile.maps - top), count, tile.maps - top,
                       tile.values + top, 1, &weighted_[top], tile.pitch, matrices.panel_width,
                       band, pitch, band, pitch, starts_.data()});
  }
}

}  // namespace sf
