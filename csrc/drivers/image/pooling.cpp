#include "drivers/image/pooling.hpp"

namespace sf {
namespace {

// A tile is read once per level, so it is pooled in slices that stay in the L1 cache.
constexpr Index kSliceMaps = 128;
constexpr Index kValuesPerTask = Index(1) << 16;

// Folds each row of a slice of the tile over one column window, into [row][kSliceMaps].
void fold_across(const Reduction& reduction, const MapTile& tile, Overlap across, float* folded) {
  const Rect& place = tile.place;
  WeightedRows run{tile.values + (across.first - place.x) * tile.pitch,
                   across.count,
                   tile.maps,
                   tile.pitch,
                   across.weights,
                   nullptr,
                   place.height,
                   place.width * tile.pitch,
                   kSliceMaps};
  if (!tile.gains) return reduction.fold_rows(run, true, folded);
  float scaled[kMaxMapTileWidth];
  run.weights = scaled, run.sets = 1;
  for (Index y = 0; y < place.height; ++y, run.values += run.set_stride) {
    const Index at = (place.y + y) * tile.plane_width + across.first;
    for (Index i = 0; i < across.count; ++i) scaled[i] = across.weights[i] * tile.gains[at + i];
    run.offsets = tile.offsets + at;
    reduction.fold_rows(run, true, folded + y * kSliceMaps);
  }
}

// Many channels that lie side by side are pooled as they are, with the channels across the lanes.
void pool_channels(const Team& team, const Pooling& pooling, const ImageBatch& images,
                   float* pooled) {
  const Index channels = images.channels(), cells = pooling.cells();
  ImageBatch rows = images;
  rows.first.width *= channels, rows.first.channels = 1;
  rows.first.column_stride = images.first.channel_stride;
  const Index area = divide_up(kValuesPerTask, channels);
  const Index width = std::min({images.width(), kMaxMapTileWidth, area});
  const Index height = std::min({images.height(), kMaxMapTileHeight, divide_up(area, width)});
  team.run(images.count, 0.5 * images.count * images.height() * rows.width(), [&] {
    return [&, values = Buffer<float>(height * width * channels),
            totals = Buffer<float>()](Index image) mutable {
      totals.assign(cells * channels, pooling.reduction().identity);
      for (Index y = 0; y < images.height(); y += height) {
        for (Index x = 0; x < images.width(); x += width) {
          const Rect place{y, x, std::min(height, images.height() - y),
                           std::min(width, images.width() - x)};
          const Index run = place.width * channels;
          rows.load(image, {y, x * channels, place.height, run}, values.data(), run, 0);
          pool_tile(pooling, {place, values.data(), channels, channels, nullptr, nullptr, 0},
                    totals.data());
        }
      }
      float* to = pooled + image * channels * cells;
      for (Index c = 0; c < channels; ++c) {
        for (Index cell = 0; cell < cells; ++cell) *to++ = totals[cell * channels + c];
      }
    };
  });
}

}  // namespace

Index Pooling::cells() const {
  Index cells = 0;
  for (const Level& level : levels) cells += level.rows.count * level.columns.count;
  return cells;
}

const Reduction& Pooling::reduction() const {
  return takes_maximum ? kernels<PoolingKernels>().maximum : kernels<PoolingKernels>().sum;
}

void pool_tile(const Pooling& pooling, const MapTile& tile, float* totals) {
  const Reduction& reduction = pooling.reduction();
  const Rect& place = tile.place;
  alignas(64) float folded[kMaxMapTileHeight * kSliceMaps];
  for (Index map = 0; map < tile.maps; map += kSliceMaps) {
    MapTile slice = tile;
    slice.values += map, slice.maps = std::min(kSliceMaps, tile.maps - map);
    float* cells = totals + map;
    for (const Level& level : pooling.levels) {
      level.columns.for_each_overlap(place.x, place.x + place.width, [&](Overlap across) {
        fold_across(reduction, slice, across, folded);
        level.rows.for_each_overlap(place.y, place.y + place.height, [&](Overlap down) {
          reduction.fold_rows(
              {folded + (down.first - place.y) * kSliceMaps, down.count, slice.maps, kSliceMaps,
               down.weights, nullptr},
              false, cells + (down.window * level.columns.count + across.window) * tile.pitch);
        });
      });
      cells += level.rows.count * level.columns.count * tile.pitch;
    }
  }
}

void pool_planes(const Team& team, const Pooling& pooling, const ImageBatch& images, Index width,
                 float* pooled) {
  const Reduction& reduction = pooling.reduction();
  const Index channels = images.channels(), area = images.height() * images.width();
  if (channels >= kMaxLanes && images.width() == width &&
      images.first.column_stride == channels * images.first.channel_stride) {
    return pool_channels(team, pooling, images, pooled);
  }
  const Index height = area / width, cells = pooling.cells();
  const Index band = std::min(height, divide_up(Tiling::kArea, width * channels));
  const Index pitch = round_up(width, kMaxLanes),
              images_per_task = divide_up(kValuesPerTask, area * channels);
  Index row_windows = 0;
  for (const Level& level : pooling.levels) row_windows += level.rows.count;

  const auto pool_image = [&](Index image, float* rows, float* folded) {
    for (Index top = 0; top < height; top += band) {
      const Index count = std::min(band, height - top);
      images.load(image,
                  images.width() == width ? Rect{top, 0, count, width}
                                          : Rect{0, top * width, 1, count * width},
                  rows, width, band * width);
      float* totals = folded;
      for (const Level& level : pooling.levels) {
        level.rows.for_each_overlap(top, top + count, [&](Overlap down) {
          reduction.fold_rows({rows + (down.first - top) * width, down.count, width, width,
                               down.weights, nullptr, channels, band * width, row_windows * pitch},
                              top <= level.rows.starts[down.window], totals + down.window * pitch);
        });
        totals += level.rows.count * pitch;
      }
    }
    float* to = pooled + image * channels * cells;
    for (Index c = 0; c < channels; ++c) {
      for (const Level& level : pooling.levels) {
        reduction.fold_windows(folded, level.rows.count, pitch, level.columns, to);
        folded += level.rows.count * pitch;
        to += level.rows.count * level.columns.count;
      }
    }
  };
  const double cycles = images.count * channels * (0.5 * area + 10 * cells);
  team.run(divide_up(images.count, images_per_task), cycles, [&] {
    return [&, rows = Buffer<float>(channels * band * width),
            folded = Buffer<float>(channels * row_windows * pitch)](Index task) mutable {
      const Index end = std::min(images.count, (task + 1) * images_per_task);
      for (Index i = task * images_per_task; i < end; ++i)
        pool_image(i, rows.data(), folded.data());
    };
  });
}

}  // namespace sf
