#include "drivers/extractor.hpp"

#include <atomic>

#include "drivers/contrast.hpp"
#include "drivers/sharing.hpp"

namespace sf {
namespace {

// Enough positions that the filters, which every tile reads anew, cost little to fetch.
constexpr Index kTileArea = 112;
// What each thread of a crew codes between two meetings.
constexpr Index kWaveBytesAThread = Index(1) << 22;

Index positions(Index length, Index size, Index stride) { return (length - size) / stride + 1; }

class Extractor {
 public:
  Extractor(const Team& crew, const Layer& layer, const std::optional<Winograd>& winograd,
            ContrastSettings contrast, const Pooling& pooling, const ImageBatch& images)
      : crew_(crew),
        layer_(layer),
        pooling_(pooling),
        height_(positions(images.height(), layer.patch.height, layer.patch.y)),
        width_(positions(images.width(), layer.patch.width, layer.patch.x)),
        strip_(winograd ? winograd->rows() : 1),
        tile_width_(
            divide_up(width_, divide_up(width_, std::min(kWidestMapTile, 2 * kTileArea / strip_)))),
        tile_columns_(divide_up(width_, tile_width_)),
        tile_height_(strip_ * std::clamp<Index>(kTileArea / tile_width_ / strip_, 1,
                                                divide_up(height_, strip_))),
        tiles_(tile_columns_ * divide_up(height_, tile_height_)),
        // An odd number of cache lines spreads the rows over all cache sets.
        pitch_((divide_up(layer.maps(), kMaxLanes) | 1) * kMaxLanes),
        tile_size_(tile_height_ * tile_width_ * pitch_),
        threads_(crew.threads_for(double(height_) * width_ * cycles_a_patch(layer))),
        coders_(threads_, Coder(layer, winograd, images)),
        totals_(pooling.cells() * pitch_) {
    const Index tile_bytes = tile_size_ * sizeof(float);
    wave_ =
        std::min(tiles_, threads_ == 1 ? 1 : threads_ * divide_up(kWaveBytesAThread, tile_bytes));
    if (contrast.window > 0) {
      contrast_.emplace(1, height_, width_, contrast.window);
      if (tiles_ * tile_bytes <= threads_ * contrast.kept_bytes) wave_ = tiles_;
    }
    codes_.resize(wave_ * tile_size_);
  }

  static double cycles_a_patch(const Layer& layer) {
    return layer.filters.inputs() * (1 + layer.filters.outputs() / 28.0) + layer.maps() / 2.0 + 50;
  }

  void run(Index image, float* pooled) {
    if (contrast_) {
      for_each_wave([&](Index first) { code_wave(image, first, true); });
      contrast_->solve(crew_, 1);
    }
    std::fill(totals_.begin(), totals_.end(), pooling_.reduction().identity);
    for_each_wave([&](Index first) {
      if (!contrast_ || wave_ < tiles_) code_wave(image, first, false);
      pool_wave(first);
    });
    const Index cells = pooling_.cells(), maps = layer_.maps();
    for (Index first = 0; first < cells; first += kMaxLanes) {
      const Index end = std::min(cells, first + kMaxLanes);
      for (Index map = 0; map < maps; ++map) {
        for (Index cell = first; cell < end; ++cell) {
          pooled[map * cells + cell] = totals_[cell * pitch_ + map];
        }
      }
    }
  }

 private:
  Rect tile(Index index) const {
    const Index y = index / tile_columns_ * tile_height_, x = index % tile_columns_ * tile_width_;
    return {y, x, std::min(tile_height_, height_ - y), std::min(tile_width_, width_ - x)};
  }

  // In order, as tasks of one thread, so that Ctrl-C is seen between waves.
  template <class Visit>
  void for_each_wave(Visit visit) const {
    crew_.for_each(divide_up(tiles_, wave_), 0, [&](Index wave) { visit(wave * wave_); });
  }

  void code_wave(Index image, Index first, bool measures_contrast) {
    const Index count = std::min(wave_, tiles_ - first);
    const double cycles = count * tile_height_ * tile_width_ * cycles_a_patch(layer_);
    std::atomic<int> hired{0};
    crew_.run(count, std::min(cycles, double(height_) * width_ * cycles_a_patch(layer_)), [&] {
      return [&, coder = &coders_[hired++]](Index slot) {
        const Rect place = tile(first + slot);
        coder->code(image, place, codes_.data() + slot * tile_size_, pitch_);
        if (measures_contrast) record_spreads(place, coder->spreads());
      };
    });
  }

  void record_spreads(Rect place, const Spread* spreads) {
    for (Index y = place.y; y < place.y + place.height; ++y) {
      for (Index x = place.x; x < place.x + place.width; ++x, ++spreads) {
        contrast_->means()[y * width_ + x] = spreads->mean;
        contrast_->variances()[y * width_ + x] = spreads->variance;
      }
    }
  }

  // Threads share out the maps, so every total is summed in the order of the tiles.
  void pool_wave(Index first) {
    const Index count = std::min(wave_, tiles_ - first), maps = layer_.maps();
    const Index share = round_up(divide_up(maps, threads_), kMaxLanes);
    crew_.for_each(divide_up(maps, share), 0.5 * count * tile_size_, [&](Index task) {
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

  const Team& crew_;
  const Layer& layer_;
  const Pooling& pooling_;
  Index height_, width_;  // of the maps
  Index strip_, tile_width_, tile_columns_, tile_height_, tiles_;
  Index pitch_, tile_size_, threads_, wave_;
  std::vector<Coder> coders_;
  std::optional<Contrast> contrast_;
  Buffer<float> totals_;
  UnclearedBuffer<float> codes_;
};

}  // namespace

void extract_pooled(const Team& team, const Layer& layer, ContrastSettings contrast,
                    const Pooling& pooling, const ImageBatch& images, float* pooled) {
  const double patches = double(images.height()) * images.width() / layer.patch.y / layer.patch.x;
  const Index width = layer.maps() * pooling.cells();
  const auto winograd = Winograd::plan(
      layer.filters, layer.patch, positions(images.height(), layer.patch.height, layer.patch.y));
  share_jobs(team, images.count, patches * Extractor::cycles_a_patch(layer), [&](const Team& crew) {
    return [&, extractor = Extractor(crew, layer, winograd, contrast, pooling, images)](
               Index image) mutable { extractor.run(image, pooled + image * width); };
  });
}

}  // namespace sf
