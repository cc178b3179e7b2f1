#include "drivers/pooled/extractor.hpp"

#include <atomic>
#include <cmath>

#include "drivers/pooled/contrast.hpp"
#include "drivers/pooled/matrix_log.hpp"
#include "drivers/pooled/second_order.hpp"
#include "drivers/runtime/share_jobs.hpp"
#include "kernels/rows.hpp"

namespace sf {
namespace {

// Every tile reads all the filters, so it needs this many positions to repay that.
constexpr Index kMinTileArea = 112;
// With few maps a tile grows to this many values, so that pooling takes longer runs.
constexpr Index kTileValues = 20000;
// Tiles are coded in waves, and each wave is pooled before the next starts. This is the size of one
// thread's codes in a wave.
constexpr Index kWaveBytesPerThread = Index(1) << 22;

double cycles_per_patch(const PooledLayer& layer) {
  const PatchCoding& patches = layer.patches;
  const double pooling = layer.second_order ? SecondOrder::pairs(patches.maps()) / 8.0 : 0;
  return patches.filters.inputs() * (0.3 + patches.filters.outputs() / 28.0) +
         patches.maps() / 2.0 + pooling + 20;
}

// Computes the row of features for one view of an image.
class Extractor {
 public:
  Extractor(const Team& inner_team, const PooledLayer& layer, const Winograd* winograd,
            const View& view)
      : inner_team_(inner_team),
        layer_(layer),
        patches_(layer.patches),
        pooling_(view.pooling),
        height_(layer.map_size(view.images)[0]),
        width_(layer.map_size(view.images)[1]),
        // An odd number of cache lines spreads the rows over all cache sets.
        pitch_((divide_up(patches_.maps(), kMaxLanes) | 1) * kMaxLanes),
        threads_(inner_team.threads_for(double(height_) * width_ * cycles_per_patch(layer))),
        coders_(threads_, PatchCoder(patches_, winograd, view.images)),
        second_orders_(threads_),
        totals_(pooling_.cells() *
                (layer.second_order ? SecondOrder::square_size(patches_.maps()) : pitch_)) {
    const Index strip = winograd ? winograd->rows() : 1;
    const Index area = std::max(kMinTileArea, kTileValues / pitch_);
    tile_width_ =
        divide_up(width_, divide_up(width_, std::min(kMaxMapTileWidth, 2 * area / strip)));
    tile_columns_ = divide_up(width_, tile_width_);
    tile_height_ =
        strip * std::clamp<Index>(std::min(area / tile_width_, kMaxMapTileHeight) / strip, 1,
                                  divide_up(height_, strip));
    tiles_ = tile_columns_ * divide_up(height_, tile_height_);
    tile_size_ = tile_height_ * tile_width_ * pitch_;
    const Index tile_bytes = tile_size_ * sizeof(float);
    wave_ =
        std::min(tiles_, threads_ == 1 ? 1 : threads_ * divide_up(kWaveBytesPerThread, tile_bytes));
    if (layer.contrast_window > 0) {
      contrast_.emplace(1, height_, width_, layer.contrast_window);
      if (tiles_ * tile_bytes <= threads_ * layer.kept_bytes) wave_ = tiles_;
    }
    codes_.resize(wave_ * tile_size_);
  }

  // Writes the row, or adds to it.
  void run(Index image, bool add, float* row) {
    if (contrast_) {
      for_each_wave([&](Index first) { code_wave(image, first, true); });
      contrast_->solve(inner_team_, 1);
    }
    std::fill(totals_.begin(), totals_.end(), pooling_.reduction().identity);
    for_each_wave([&](Index first) {
      if (!contrast_ || wave_ < tiles_) code_wave(image, first, false);
      layer_.second_order ? pool_products(first) : pool_wave(first);
    });
    layer_.second_order ? write_pairs(add, row) : write_maps(add, row);
  }

 private:
  void write_pairs(bool add, float* row) const {
    const auto transfer = kernels<RowKernels>().transfer;
    const Index maps = patches_.maps(), pitch = SecondOrder::square_pitch(maps);
    const bool takes_root = layer_.takes_root && !layer_.matrix_log;
    for (Index cell = 0, cells = pooling_.cells(); cell < cells; ++cell) {
      for (Index i = 0; i < maps; row += maps - i++) {
        transfer(&totals_[(cell * maps + i) * pitch + i], maps - i, takes_root, add, row);
      }
    }
  }

  void write_maps(bool add, float* row) {
    const Index cells = pooling_.cells(), maps = layer_.cell_width();
    const Index pitch = layer_.projection ? round_up(maps, kMaxLanes) : pitch_;
    grow(projected_, kMaxLanes * pitch);
    for (Index first = 0; first < cells; first += kMaxLanes) {
      const Index count = std::min(kMaxLanes, cells - first);
      float* values = &totals_[first * pitch_];
      for (Index i = 0; layer_.takes_root && i < count; ++i) {
        kernels<RowKernels>().transfer(values + i * pitch_, patches_.maps(), true, false,
                                       values + i * pitch_);
      }
      if (layer_.projection) {
        layer_.projection->apply(values, count, pitch_, projected_.data(), pitch);
        values = projected_.data();
      }
      kernels<RowKernels>().transpose(values, count, maps, pitch, add, row + first, cells);
    }
  }

  Rect tile(Index index) const {
    const Index y = index / tile_columns_ * tile_height_, x = index % tile_columns_ * tile_width_;
    return {y, x, std::min(tile_height_, height_ - y), std::min(tile_width_, width_ - x)};
  }

  // A cost of zero keeps the waves in order on this thread, which checks for Ctrl-C between them.
  template <class Visit>
  void for_each_wave(Visit visit) const {
    inner_team_.for_each(divide_up(tiles_, wave_), 0, [&](Index wave) { visit(wave * wave_); });
  }

  void code_wave(Index image, Index first, bool measures_contrast) {
    const Index count = std::min(wave_, tiles_ - first);
    const double cycles = count * tile_height_ * tile_width_ * cycles_per_patch(layer_);
    std::atomic<int> next_coder{0};
    inner_team_.run(count, std::min(cycles, double(height_) * width_ * cycles_per_patch(layer_)),
                    [&] {
                      return [&, coder = &coders_[next_coder++]](Index slot) {
                        const Rect place = tile(first + slot);
                        coder->code(image, place, codes_.data() + slot * tile_size_, pitch_);
                        if (measures_contrast) record_moments(place, coder->moments());
                      };
                    });
  }

  void record_moments(Rect place, const MeanAndVariance* moments) {
    for (Index y = place.y; y < place.y + place.height; ++y) {
      for (Index x = place.x; x < place.x + place.width; ++x, ++moments) {
        contrast_->means()[y * width_ + x] = moments->mean;
        contrast_->variances()[y * width_ + x] = moments->variance;
      }
    }
  }

  // Threads share out the maps, so every total is summed in the order of the tiles.
  void pool_wave(Index first) {
    const Index count = std::min(wave_, tiles_ - first), maps = patches_.maps();
    const Index share = round_up(divide_up(maps, threads_), kMaxLanes);
    inner_team_.for_each(divide_up(maps, share), 0.5 * count * tile_size_, [&](Index task) {
      const Index map = task * share;
      for (Index slot = 0; slot < count; ++slot) {
        pool_tile(pooling_,
                  {tile(first + slot), codes_.data() + slot * tile_size_ + map,
                   std::min(share, maps - map), pitch_, contrast_ ? contrast_->offsets() : nullptr,
                   contrast_ ? contrast_->gains() : nullptr, width_},
                  &totals_[map]);
      }
    });
  }

  // Second-order pooling. Threads share out the cells, which likewise keeps the order of each sum.
  void pool_products(Index first) {
    const Index count = std::min(wave_, tiles_ - first), maps = patches_.maps();
    inner_team_.for_each(threads_, 0.05 * count * tile_size_ * maps, [&](Index task) {
      for (Index slot = 0; slot < count; ++slot) {
        second_orders_[task].add(pooling_,
                                 {tile(first + slot), codes_.data() + slot * tile_size_, maps,
                                  pitch_, nullptr, nullptr, 0},
                                 task, threads_, totals_.data());
      }
    });
  }

  const Team& inner_team_;
  const PooledLayer& layer_;
  const PatchCoding& patches_;
  const Pooling& pooling_;
  Index height_, width_;  // of the maps
  Index pitch_, threads_;
  Index tile_width_, tile_columns_, tile_height_, tiles_, tile_size_, wave_;
  std::vector<PatchCoder> coders_;
  std::vector<SecondOrder> second_orders_;
  std::optional<Contrast> contrast_;
  Buffer<float> totals_, projected_;
  UnclearedBuffer<float> codes_;
};

// `row` is the sum over the views.
void finish_row(const RowOutput& output, Index image, Index views, Index width, float* row) {
  float gain = 1.0f / views;
  if (output.unit_length) {
    gain = 1 / std::max(std::sqrt(kernels<CodingKernels>().squared_norm(row, width)), 1e-30f);
  }
  if (output.means) {
    for (Index i = 0; i < width; ++i) row[i] = (gain * row[i] - output.means[i]) / output.scales[i];
    gain = 1;
  }
  const RowKernels& kernel = kernels<RowKernels>();
  const Index start = 0;
  if (!output.values) {
    output.steps[image] = gain * kernel.narrow(row, width, output.bytes + image * width);
  } else if (gain != 1) {
    kernel.weigh(row, &start, &gain, 1, width, row, 0);
  }
}

}  // namespace

void extract_pooled(const Team& team, const PooledLayer& layer, const Winograd* winograd,
                    const std::vector<View>& views, const RowOutput& output) {
  const Rect& patch = layer.patches.patch;
  const ImageBatch& images = views[0].images;
  const double patches =
      double(views.size()) * images.height() * images.width() / patch.y / patch.x;
  const Index cells = views[0].pooling.cells(), width = layer.cell_width() * cells;
  const Index maps = layer.patches.maps();
  const double cycles =
      patches * cycles_per_patch(layer) + (layer.matrix_log ? cells * matrix_log_cycles(maps) : 0);
  share_jobs(team, images.count, cycles, [&](const Team& inner_team) {
    std::vector<Extractor> extractors;
    for (const View& view : views) extractors.emplace_back(inner_team, layer, winograd, view);
    return [&, extractors = std::move(extractors),
            scratch = Buffer<float>(output.values ? 0 : width)](Index image) mutable {
      float* row = output.values ? output.values + image * width : scratch.data();
      for (std::size_t i = 0; i < views.size(); ++i) extractors[i].run(image, i > 0, row);
      if (layer.matrix_log) {
        take_matrix_logs(inner_team, maps, cells, row);
        if (layer.takes_root) kernels<RowKernels>().transfer(row, width, true, false, row);
      }
      finish_row(output, image, layer.matrix_log ? 1 : views.size(), width, row);
    };
  });
}

}  // namespace sf
