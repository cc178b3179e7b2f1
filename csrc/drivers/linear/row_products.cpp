#include "drivers/linear/row_products.hpp"

#include <cmath>
#include <mutex>

#include "drivers/linear/affine.hpp"
#include "drivers/runtime/scratch.hpp"
#include "kernels/matrix.hpp"
#include "kernels/rows.hpp"
#include "kernels/totals.hpp"

namespace sf {
namespace {

// A slab of a tile's columns stays in the L2 cache, and that of a group of rows in L1.
constexpr Index kSlab = 512, kTileRows = 768, kTileColumns = 256, kGroup = 12;
constexpr Index kSlabPitch = kSlab + kMaxLanes;

struct Block {
  const float* values;
  Index pitch;
};

// Reads a range of rows as dense blocks. Each row's slabs must be asked for in order.
class BlockReader {
 public:
  explicit BlockReader(StoredRows rows) : rows_(rows), block_(kMaxLanes * kSlabPitch) {}

  void open(Index first, Index count) {
    first_ = first;
    const auto* sparse = std::get_if<const SparseFeatures*>(&rows_);
    if (!sparse) return;
    unread_.clear();
    for (Index row = first; row < first + count; ++row) {
      const SparseRow last = (*sparse)->piece(row, (*sparse)->slabs() - 1);
      unread_.push_back((*sparse)->piece(row, 0));
      unread_.back().size = last.columns + last.size - unread_.back().columns;
    }
  }

  // At most kMaxLanes rows. If `padded`, they can be read in whole vectors.
  Block read(Index top, Index count, Index left, Index width, bool padded) {
    if (const auto* dense = std::get_if<const DenseFeatures*>(&rows_)) {
      const Index pitch = (*dense)->columns();
      const float* corner = (*dense)->values + (first_ + top) * pitch + left;
      if (!padded || width % kMaxLanes == 0) return {corner, pitch};
      for (Index i = 0; i < count; ++i)
        std::copy_n(corner + i * pitch, width, &block_[i * kSlabPitch]);
      return {block_.data(), kSlabPitch};
    }
    for (Index i = 0; i < count; ++i) {
      float* to = &block_[i * kSlabPitch];
      std::fill_n(to, width, 0.0f);
      const SparseRow row = unread_[top + i];
      Index k = 0;
      for (; k < row.size && row.columns[k] < left + width; ++k)
        to[row.columns[k] - left] = row.values[k];
      unread_[top + i] = {row.columns + k, row.values + k, row.size - k, 0};
    }
    return {block_.data(), kSlabPitch};
  }

 private:
  StoredRows rows_;
  Index first_ = 0;
  std::vector<SparseRow> unread_;
  Buffer<float> block_;
};

// Multiplies tiles in one thread's scratch memory.
class Multiplier {
 public:
  Multiplier(StoredRows a, StoredRows b) : a_(a), b_(b), depth_(features_of(a).columns()) {}

  // Calls `visit(row, products)` for each of the tile's rows of A, with its rows of B across.
  template <class Visit>
  void run(Rect tile, Visit visit) {
    const MatrixKernels& matrices = kernels<MatrixKernels>();
    const auto add = kernels<TotalKernels>().add;
    const Index pitch = round_up(tile.width, kMaxLanes);
    const Index panel = std::min(matrices.panel_width, pitch);
    const bool is_deep = depth_ > kSlab;
    grow(panels_, round_up(pitch, panel) * std::min(kSlab, depth_));
    grow(totals_, (is_deep ? tile.height : 1) * pitch);
    a_.open(tile.y, tile.height), b_.open(tile.x, tile.width);
    for (Index left = 0; left < depth_; left += kSlab) {
      const Index depth = std::min(kSlab, depth_ - left), step = std::min(panel, kMaxLanes);
      for (Index x = 0; x < tile.width; x += step) {
        const Index count = std::min(step, tile.width - x);
        const Block block = b_.read(x, count, left, depth, true);
        kernels<RowKernels>().transpose(block.values, count, depth, block.pitch, false,
                                        &panels_[x / panel * panel * depth + x % panel], panel);
      }
      for (Index y = 0; y < tile.height; y += kGroup) {
        const Index count = std::min(kGroup, tile.height - y);
        const Block block = a_.read(y, count, left, depth, false);
        matrices.multiply({count, depth, tile.width, block.values, block.pitch, panels_.data(),
                           panel, panel * depth, nullptr, 0, products_.data(), pitch});
        for (Index i = 0; i < count; ++i) {
          double* totals = &totals_[is_deep * (y + i) * pitch];
          add(&products_[i * pitch], tile.width, left == 0, totals);
          if (left + depth == depth_) visit(tile.y + y + i, totals);
        }
      }
    }
  }

 private:
  BlockReader a_, b_;
  Index depth_;
  Buffer<float> panels_, products_ = Buffer<float>(kGroup * kTileColumns);
  UnclearedBuffer<double> totals_;
};

// Calls `visit(multiplier, tile)` for tiles that cover the product. No entry depends on its tile.
template <class Visit>
void for_each_tile(const Team& team, StoredRows a, StoredRows b, Visit visit) {
  const Index height = features_of(a).samples, width = features_of(b).samples;
  const double cycles = height * (width + 2.0 * kMaxLanes) * features_of(a).columns() / 28;
  const Index columns = round_up(divide_up(width, divide_up(width, kTileColumns)), kMaxLanes);
  const Index across = divide_up(width, columns), threads = team.threads_for(cycles);
  const Index wanted = round_up(divide_up(height, kTileRows), divide_up(threads, across));
  const Index rows = round_up(divide_up(height, wanted), kGroup);
  team.run(divide_up(height, rows) * across, cycles, [&] {
    return [&, multiplier = Multiplier(a, b)](Index task) mutable {
      const Index y = task / across * rows, x = task % across * columns;
      visit(multiplier, Rect{y, x, std::min(rows, height - y), std::min(columns, width - x)});
    };
  });
}

}  // namespace

const Features& features_of(StoredRows rows) {
  return *std::visit([](const Features* features) { return features; }, rows);
}

void row_products(const Team& team, StoredRows a, StoredRows b, double* products) {
  const Index width = features_of(b).samples;
  for_each_tile(team, a, b, [&](Multiplier& multiplier, Rect tile) {
    // Of a symmetric product, only the rows from the diagonal down are computed.
    const Index skipped = a == b ? std::max<Index>(tile.x - tile.y, 0) : 0;
    if (skipped >= tile.height) return;
    tile.y += skipped, tile.height -= skipped;
    multiplier.run(tile, [&](Index row, const double* totals) {
      std::copy_n(totals, tile.width, products + row * width + tile.x);
    });
  });
  constexpr Index kBand = 16;
  team.for_each(a == b ? divide_up(width, kBand) : 0, double(width) * width, [&](Index band) {
    for (Index column = band * kBand; column < width; ++column) {
      for (Index row = band * kBand; row < std::min((band + 1) * kBand, column); ++row) {
        products[row * width + column] = products[column * width + row];
      }
    }
  });
}

void class_maxima(const Team& team, const Gallery& gallery, StoredRows probes, double* maxima) {
  const auto raise = kernels<TotalKernels>().raise_maxima;
  const Index width = features_of(probes).samples;
  std::fill_n(maxima, gallery.classes * width, -HUGE_VAL);
  std::mutex merging;
  for_each_tile(team, gallery.rows, probes, [&](Multiplier& multiplier, Rect tile) {
    // The tile keeps a row for each class that it meets. A maximum does not depend on the order.
    std::vector<Index> present(gallery.labels + tile.y, gallery.labels + tile.y + tile.height);
    std::sort(present.begin(), present.end());
    present.erase(std::unique(present.begin(), present.end()), present.end());
    std::vector<double> own(present.size() * tile.width, -HUGE_VAL);
    multiplier.run(tile, [&](Index row, const double* totals) {
      const Index at = std::ranges::lower_bound(present, gallery.labels[row]) - present.begin();
      raise(totals, tile.width, gallery.gains[row], &own[at * tile.width]);
    });
    const std::lock_guard lock(merging);
    for (std::size_t at = 0; at < present.size(); ++at) {
      raise(&own[at * tile.width], tile.width, 1, maxima + present[at] * width + tile.x);
    }
  });
}

void project_rows(const Team& team, const ImageBatch& images, const float* mean,
                  const float* weights, Index outputs, float* projected) {
  const bool is_matrix = images.count == 1;
  const Rect whole{0, 0, images.height(), images.width()};
  const Index height = is_matrix ? whole.height : images.count;
  const Index width = is_matrix ? whole.width : whole.area();
  const Index pitch = (divide_up(width, kMaxLanes) | 1) * kMaxLanes,
              out_pitch = round_up(outputs, kMaxLanes);
  const Index step = kGroup * std::clamp<Index>(2 * kSlab / width, 1, 16);
  const Affine axes(weights, nullptr, outputs, width, false);
  const auto subtract = kernels<TotalKernels>().subtract;
  team.run(divide_up(height, step), double(height) * width * (0.5 + out_pitch / 28.0), [&] {
    return [&, rows = Buffer<float>(step * pitch),
            results = Buffer<float>(step * out_pitch)](Index task) mutable {
      const Index top = task * step, count = std::min(step, height - top);
      if (is_matrix) images.load(0, {top, 0, count, width}, rows.data(), pitch, 0);
      for (Index i = 0; i < count; ++i) {
        if (!is_matrix) images.load(top + i, whole, &rows[i * pitch], whole.width, 0);
        subtract(&rows[i * pitch], mean, width);
      }
      axes.apply(rows.data(), count, pitch, results.data(), out_pitch);
      kernels<PixelKernels>().copy_floats({results.data(), count, outputs, out_pitch},
                                          projected + top * outputs, outputs, 0);
    };
  });
}

}  // namespace sf
