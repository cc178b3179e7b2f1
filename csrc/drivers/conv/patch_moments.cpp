#include "drivers/conv/patch_moments.hpp"

#include <cmath>

#include "kernels/products.hpp"

namespace sf {
namespace {

// The zones of one axis, taken `step` pixels at a time. Steps that lie in every box share a zone.
struct Zones {
  Zones(Index length, Index patch, Index step) : length(length), patch(patch), step(step) {
    bool inside = false;
    for (Index start = 0; start < length; start += step) {
      const bool was_inside = inside;
      inside = start >= patch - 1 && start + step - 1 <= length - patch;
      if (!(inside && was_inside)) starts.push_back(start);
    }
    starts.push_back(length);
    for (Index box = 0; box < patch; ++box) {
      begin.push_back(sums_before(box));
      end.push_back(sums_before(box + length - patch + 1));
    }
  }

  Index count() const { return starts.size() - 1; }
  Index sums_before(Index pixel) const {
    const Index zone =
        std::upper_bound(starts.begin(), starts.end() - 1, pixel) - starts.begin() - 1;
    return zone * step + std::min(pixel - starts[zone], step);
  }

  Index length, patch, step;
  std::vector<Index> starts;
  std::vector<Index> begin, end;  // each box, as a range of the count() * step sums
};

// The zone sums of planes of one size. The product at an anchor pixel is of one channel `dx` to its
// right and another `dy` below it, for dx in [0, width) and dy in (-height, height).
class ZoneSums {
 public:
  ZoneSums(Index height, Index width, Index channels, Rect patch)
      : kernels_(&kernels<ProductKernels>()),
        lanes_(kernels_->lanes),
        channels_(channels),
        rows_(height, patch.height, 1),
        columns_(width, patch.width, lanes_),
        pitch_((divide_up(width + patch.width - 1, lanes_) | 1) * lanes_),
        plane_stride_((height + patch.height - 1) * pitch_),
        capacity_(std::clamp<Index>(kHeldPixels / (height * width * channels), 1, 16)),
        origin_((patch.height - 1) * pitch_) {
    for (Index c = 0; c < channels; ++c) {
      for (Index dx = 0; dx < patch.width; ++dx) left_.push_back(c * plane_stride_ + dx);
      for (Index dy = 1 - patch.height; dy < patch.height; ++dy) {
        right_.push_back(c * plane_stride_ + dy * pitch_);
      }
    }
    zone_size_ = (left_.size() * right_.size() + channels) * lanes_;
    sums_.resize(rows_.count() * columns_.count() * zone_size_);
    // Shifted right, a row's last vector can pass the pitch, in lanes that are in no box.
    planes_.resize(origin_ + capacity_ * channels * plane_stride_ + lanes_);
  }

  bool fits(Rect tile) const {
    return tile.height == rows_.length && tile.width == columns_.length;
  }

  void add(PlaneView<const float> map, Index channel_stride) {
    for (Index c = 0; c < channels_; ++c, map.data += channel_stride) {
      double* plane = &planes_[origin_ + (held_ * channels_ + c) * plane_stride_];
      kernels<PixelKernels>().copy_doubles(map, plane, pitch_, 0);
    }
    if (++held_ == capacity_) multiply();
  }

  // Adds the moments to `totals`, and starts again from zero.
  void drain(double* totals) {
    multiply();
    const Index height = rows_.patch, width = columns_.patch, area = height * width;
    const Index size = channels_ * area;
    double* second = totals + size;
    Index product = 0;
    for (Index a = 0; a < Index(left_.size()); ++a) {
      for (Index b = 0; b < Index(right_.size()); ++b) {
        const Index dx = a % width, dy = b % (2 * height - 1) - (height - 1);
        integrate(product++);
        for (Index i = std::max<Index>(0, -dy); i < std::min(height, height - dy); ++i) {
          for (Index j = 0; j + dx < width; ++j) {
            const Index row = a / width * area + i * width + j + dx;
            const Index column = b / (2 * height - 1) * area + (i + dy) * width + j;
            // With dx = 0, each pair occurs in both orders.
            if (dx == 0 && row < column) continue;
            const double value = box_sum(i, j);
            second[row * size + column] += value;
            if (row != column) second[column * size + row] += value;
          }
        }
      }
    }
    for (Index c = 0; c < channels_; ++c) {
      integrate(product++);
      for (Index k = 0; k < area; ++k) totals[c * area + k] += box_sum(k / width, k % width);
    }
    std::fill(sums_.begin(), sums_.end(), 0.0);
  }

 private:
  // Small planes are collected and processed together, so that a border row's sums stay in
  // registers for longer.
  static constexpr Index kHeldPixels = 16384;
  // What the anchors of one call touch should stay in the L1 cache.
  static constexpr std::size_t kAnchorsPerCall = 64;

  void multiply() {
    for (Index row = 0; row < rows_.count(); ++row) {
      for (Index column = 0; column < columns_.count(); ++column) {
        double* sums = &sums_[(row * columns_.count() + column) * zone_size_];
        for (Index held = 0; held < held_; ++held) {
          for (Index x = columns_.starts[column]; x < columns_.starts[column + 1]; x += lanes_) {
            const Index top = held * channels_ * plane_stride_ + x;
            for (Index y = rows_.starts[row]; y < rows_.starts[row + 1]; ++y) {
              anchors_.push_back(top + y * pitch_);
            }
            if (anchors_.size() >= kAnchorsPerCall) multiply_anchors(sums);
          }
        }
        if (!anchors_.empty()) multiply_anchors(sums);
      }
    }
    held_ = 0;
  }

  void multiply_anchors(double* sums) {
    const auto list = [](const std::vector<Index>& v) {
      return Offsets{v.data(), Index(v.size())};
    };
    const double* planes = &planes_[origin_];
    kernels_->add_products(planes, list(anchors_), list(left_), list(right_), sums);
    for (Index c = 0; c < channels_; ++c) {
      kernels_->add_values(planes + c * plane_stride_, list(anchors_),
                           sums + zone_size_ - (channels_ - c) * lanes_);
    }
    anchors_.clear();
  }

  // Makes the summed-area table of one product's zones.
  void integrate(Index product) {
    const Index pitch = columns_.count() * lanes_ + 1;
    table_.resize((rows_.count() + 1) * pitch);
    for (Index row = 0; row < rows_.count(); ++row) {
      double running = 0, *entry = &table_[(row + 1) * pitch + 1];
      for (Index column = 0; column < columns_.count(); ++column) {
        const double* sums =
            &sums_[(row * columns_.count() + column) * zone_size_ + product * lanes_];
        for (Index lane = 0; lane < lanes_; ++lane, ++entry) {
          *entry = entry[-pitch] + (running += sums[lane]);
        }
      }
    }
  }

  double box_sum(Index i, Index j) const {
    const Index pitch = columns_.count() * lanes_ + 1;
    const double *top = &table_[rows_.begin[i] * pitch], *bottom = &table_[rows_.end[i] * pitch];
    const Index left = columns_.begin[j], right = columns_.end[j];
    return (bottom[right] - bottom[left]) - (top[right] - top[left]);
  }

  const ProductKernels* kernels_;
  Index lanes_, channels_;
  Zones rows_, columns_;
  Index pitch_, plane_stride_, capacity_, origin_, zone_size_ = 0, held_ = 0;
  std::vector<Index> left_, right_, anchors_;
  Buffer<double> planes_, sums_;
  std::vector<double> table_;
};

// A task is long enough to hide the cost of combining zones, and short enough to interrupt.
constexpr double kPixelsPerTask = 1 << 17;
constexpr double kMaxCyclesPerTask = 4e8;
constexpr Index kPartialDoubles = Index(1) << 22;

}  // namespace

void add_patch_moments(const Team& team, const Network& network, const ImageBatch& images,
                       Index patch_height, Index patch_width, bool per_map, double* totals) {
  const Rect patch{0, 0, patch_height, patch_width};
  const Index maps = map_count(network, network.size()), groups = per_map ? maps : 1;
  const Index channels = network.empty() ? images.channels() : 1, size = channels * patch.area();
  const Index group_size = (1 + size) * size, total_size = groups * group_size;

  // Tiles divide the patches' corners, and overlap so that each holds its patches whole.
  const Tiling tiles(images.height() - patch_height + 1, images.width() - patch_width + 1);
  const auto with_overlap = [&](Rect tile) {
    return Rect{tile.y, tile.x, tile.height + patch_height - 1, tile.width + patch_width - 1};
  };
  const Index items = tiles.count() * images.count;
  const double pixels = with_overlap(tiles[0]).area();
  const double cycles = pixels * (cycles_per_pixel(network) + maps * (channels * size / 6.0 + 0.5));
  const Index items_per_task =
      Index(std::ceil(std::min(kPixelsPerTask / pixels, kMaxCyclesPerTask / cycles)));
  const Index tasks = divide_up(items, items_per_task);

  // Each task has its own partial sums, which are added in order, a bounded number at a time.
  const Index threads = team.threads_for(cycles * items);
  const Index wave =
      std::min(tasks, std::clamp(kPartialDoubles / total_size, threads, 64 * threads));
  std::vector<double> partials;
  for (Index first = 0; first < tasks; first += wave) {
    const Index count = std::min(wave, tasks - first);
    partials.assign(count * total_size, 0.0);
    team.run(count, cycles * items, [&] {
      return [&, cascade = Cascade(network, images),
              zones = std::vector<ZoneSums>()](Index task) mutable {
        const auto drain = [&] {
          for (std::size_t group = 0; group < zones.size(); ++group) {
            zones[group].drain(&partials[task * total_size + group * group_size]);
          }
        };
        const Cascade::MapSink sink = [&](Index map, PlaneView<const float> values) {
          zones[per_map ? map : 0].add(values, cascade.plane_stride());
        };
        const Index begin = (first + task) * items_per_task;
        for (Index item = begin; item < std::min(items, begin + items_per_task); ++item) {
          const Rect tile = with_overlap(tiles[item / images.count]);
          if (zones.empty() || !zones[0].fits(tile)) {
            if (item > begin) drain();
            zones.clear();
            while (Index(zones.size()) < groups) {
              zones.emplace_back(tile.height, tile.width, channels, patch);
            }
          }
          cascade.maps(item % images.count, tile, sink);
        }
        drain();
      };
    });
    for (Index task = 0; task < count; ++task) {
      for (Index i = 0; i < total_size; ++i) totals[i] += partials[task * total_size + i];
    }
  }
}

}  // namespace sf
