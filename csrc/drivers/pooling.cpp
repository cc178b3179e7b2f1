#include "drivers/pooling.hpp"

namespace sf {
namespace {

// A row of a tile is read once a level, so it is pooled in slices that stay in the first cache.
constexpr Index kSliceMaps = 128;
constexpr Index kValuesATask = Index(1) << 16;

// Calls `visit(window, first, count, weights)` for each window's part of [begin, end).
template <class Visit>
void for_each_overlap(const Windows& windows, Index begin, Index end, Visit visit) {
  const Index* starts = windows.starts;
  Index w = std::upper_bound(starts, starts + windows.count, begin - windows.length) - starts;
  for (; w < windows.count && starts[w] < end; ++w) {
    const Index first = std::max(begin, starts[w]);
    visit(w, first, std::min(end, starts[w] + windows.length) - first,
          windows.weights + w * windows.length + first - starts[w]);
  }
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
  const auto fold = pooling.reduction().fold_rows;
  const Rect& place = tile.place;
  alignas(64) float folded[kSliceMaps], scaled[kWidestMapTile];
  for (Index y = place.y; y < place.y + place.height; ++y) {
    const float* row = tile.values + (y - place.y) * place.width * tile.pitch;
    for (Index map = 0; map < tile.maps; map += kSliceMaps) {
      const Index maps = std::min(kSliceMaps, tile.maps - map);
      float* cells = totals + map;
      for (const Level& level : pooling.levels) {
        const auto pool_window = [&](Index j, Index x, Index count, const float* weights) {
          WeightedRows run{
              row + (x - place.x) * tile.pitch + map, count, maps, tile.pitch, weights, nullptr};
          if (tile.gains) {
            const Index at = y * tile.plane_width + x;
            for (Index i = 0; i < count; ++i) scaled[i] = weights[i] * tile.gains[at + i];
            run.weights = scaled;
            run.offsets = tile.offsets + at;
          }
          fold(run, true, folded);
          for_each_overlap(level.rows, y, y + 1, [&](Index i, Index, Index, const float* weight) {
            fold({folded, 1, maps, 0, weight, nullptr}, false,
                 cells + (i * level.columns.count + j) * tile.pitch);
          });
        };
        for_each_overlap(level.columns, place.x, place.x + place.width, pool_window);
        cells += level.rows.count * level.columns.count * tile.pitch;
      }
    }
  }
}

void pool_planes(const Team& team, const Pooling& pooling, const ImageBatch& planes, Index width,
                 float* pooled) {
  const Reduction& reduction = pooling.reduction();
  const Index area = planes.width(), height = area / width, cells = pooling.cells();
  const Index band = std::min(height, divide_up(Tiling::kArea, width));
  const Index pitch = round_up(width, kMaxLanes), planes_a_task = divide_up(kValuesATask, area);
  Index row_windows = 0;
  for (const Level& level : pooling.levels) row_windows += level.rows.count;

  const auto pool_plane = [&](Index plane, float* rows, float* folded) {
    for (Index top = 0; top < height; top += band) {
      const Index bottom = std::min(height, top + band);
      planes.load(plane, {0, top * width, 1, (bottom - top) * width}, rows, 0, 0);
      float* totals = folded;
      for (const Level& level : pooling.levels) {
        const auto fold = [&](Index i, Index y, Index count, const float* weights) {
          reduction.fold_rows({rows + (y - top) * width, count, width, width, weights, nullptr},
                              y == level.rows.starts[i], totals + i * pitch);
        };
        for_each_overlap(level.rows, top, bottom, fold);
        totals += level.rows.count * pitch;
      }
    }
    float* to = pooled + plane * cells;
    for (const Level& level : pooling.levels) {
      reduction.fold_windows(folded, level.rows.count, pitch, level.columns, to);
      folded += level.rows.count * pitch;
      to += level.rows.count * level.columns.count;
    }
  };
  team.run(divide_up(planes.count, planes_a_task), planes.count * (0.5 * area + 20 * cells), [&] {
    return [&, rows = Buffer<float>(band * width),
            folded = Buffer<float>(row_windows * pitch)](Index task) mutable {
      const Index end = std::min(planes.count, (task + 1) * planes_a_task);
      for (Index p = task * planes_a_task; p < end; ++p) pool_plane(p, rows.data(), folded.data());
    };
  });
}

}  // namespace sf
