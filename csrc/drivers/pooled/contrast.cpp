#include "drivers/pooled/contrast.hpp"

#include <cmath>
#include <numeric>

#include "drivers/conv/filtering.hpp"
#include "drivers/runtime/share_jobs.hpp"
#include "kernels/contrast.hpp"

namespace sf {
namespace {

// Small images are normalised in groups of this many values, which stay in the L2 cache.
constexpr Index kGroupValues = Index(1) << 16;

std::vector<double> gaussian_weights(Index window) {
  std::vector<double> weights(window);
  for (Index i = 0; i < window; ++i) {
    weights[i] = std::exp(-0.5 * std::pow((i - window / 2) / (window / 4.0), 2));
  }
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  for (double& weight : weights) weight /= total;
  return weights;
}

std::vector<float> border_rescaling(const std::vector<double>& weights, Index length) {
  const Index window = weights.size();
  std::vector<float> rescaling(length);
  for (Index i = 0; i < length; ++i) {
    const Index first = std::max<Index>(window / 2 - i, 0);
    const Index end = std::min(window, length + window / 2 - i);
    rescaling[i] = float(1 / std::accumulate(weights.begin() + first, weights.begin() + end, 0.0));
  }
  return rescaling;
}

// The loader's own error would name kMaxPixel, and the limit here is lower.
template <class Read>
void reading_maps(Read read) {
  try {
    read();
  } catch (const std::invalid_argument&) {
    throw std::invalid_argument(
        "The maps contain NaN, infinity or values beyond 1e15, whose squares are too large. "
        "Replace or rescale them.");
  }
}

// Whether the batch is a C-ordered float array of (images, channels, height, width).
bool is_packed(const ImageBatch& batch) {
  const PixelView& view = batch.first;
  const Index row = view.width * sizeof(float), plane = view.height * row;
  return view.type == PixelType::f32 && view.column_stride == sizeof(float) &&
         view.row_stride == row && (view.channels == 1 || view.channel_stride == plane) &&
         (batch.count == 1 || view.image_stride == view.channels * plane);
}

Index run_length(Index area) {
  return round_up(divide_up(area, divide_up(area, kContrastRun)), kMaxLanes);
}

// Calls `visit(image, first pixel, pixels)` for runs that depend on the image's size alone.
template <class Visit>
void for_each_run(const Team& team, Index images, Index area, double cycles_per_pixel,
                  Visit visit) {
  const Index length = run_length(area), runs = divide_up(area, length), total = images * runs;
  const Index runs_per_task = Index(2e4 / (cycles_per_pixel * length)) + 1;
  team.for_each(divide_up(total, runs_per_task), cycles_per_pixel * images * area, [&](Index task) {
    for (Index run = task * runs_per_task; run < std::min(total, (task + 1) * runs_per_task);
         ++run) {
      const Index first = run % runs * length;
      visit(run / runs, first, std::min(length, area - first));
    }
  });
}

}  // namespace

Contrast::Contrast(Index capacity, Index height, Index width, Index window)
    : height_(height),
      width_(width),
      rescaling_(height * width),
      means_(capacity * height * width),
      variances_(means_.size()),
      offsets_(means_.size()) {
  const std::vector<double> weights = gaussian_weights(window);
  std::vector<float> filter;
  for (const double down : weights) {
    for (const double across : weights) filter.push_back(float(down * across));
  }
  gaussian_.emplace_back(FilterBanks{filter.data(), 1, 1, 1, window, window}, true);
  const auto rows = border_rescaling(weights, height), columns = border_rescaling(weights, width);
  for (Index y = 0; y < height; ++y) {
    for (Index x = 0; x < width; ++x) rescaling_[y * width + x] = rows[y] * columns[x];
  }
}

void Contrast::blur(const Team& team, const float* planes, Index count, float* blurred) const {
  constexpr Index kSize = sizeof(float);
  const PixelView first{reinterpret_cast<const char*>(planes),
                        PixelType::f32,
                        height_,
                        width_,
                        1,
                        width_ * kSize,
                        kSize,
                        kSize,
                        height_ * width_ * kSize};
  reading_maps([&] { correlate(team, gaussian_, {first, count}, blurred); });
}

void Contrast::solve(const Team& team, Index count) {
  const ContrastKernels& steps = kernels<ContrastKernels>();
  const Index area = height_ * width_;
  const auto each_run = [&](auto visit) {
    for_each_run(team, count, area, 0.5, [&](Index image, Index first, Index pixels) {
      visit(image, first, image * area + first, pixels);
    });
  };

  // Subtracting the first pixel makes a constant image exactly zero, so rounding cannot give it
  // contrast.
  std::vector<float> origins(count);
  for (Index image = 0; image < count; ++image) origins[image] = means_[image * area];
  each_run([&](Index image, Index, Index at, Index pixels) {
    steps.shift(&means_[at], pixels, origins[image]);
  });
  blur(team, means_.data(), count, offsets_.data());
  each_run([&](Index image, Index first, Index at, Index pixels) {
    steps.energies(&means_[at], &rescaling_[first], pixels, &offsets_[at], &variances_[at]);
    steps.shift(&offsets_[at], pixels, -origins[image]);
  });

  // The planes of means are reused for the deviations, and then for the gains.
  blur(team, variances_.data(), count, means_.data());
  const Index length = run_length(area), runs = divide_up(area, length);
  std::vector<float> sums(count * runs), floors(count);
  each_run([&](Index image, Index first, Index at, Index pixels) {
    sums[image * runs + first / length] = steps.deviations(&rescaling_[first], pixels, &means_[at]);
  });
  for (Index image = 0; image < count; ++image) {
    const auto first = sums.begin() + image * runs;
    floors[image] = float(std::accumulate(first, first + runs, 0.0) / area);
  }
  each_run([&](Index image, Index, Index at, Index pixels) {
    steps.gains(&means_[at], pixels, floors[image]);
  });
}

void normalize_contrast(const Team& team, const ImageBatch& batch, Index window,
                        float* normalized) {
  const ContrastKernels& steps = kernels<ContrastKernels>();
  const Index count = batch.count, maps = batch.channels();
  const Index height = batch.height(), width = batch.width(), area = height * width;
  // Other layouts and types are loaded into the output, and normalised there.
  const bool as_given = is_packed(batch);
  const float* values = as_given ? reinterpret_cast<const float*>(batch.first.data) : normalized;
  const Index band = std::min(height, divide_up(kGroupValues, maps * width));
  const Index bands = divide_up(height, band);
  const Index group = std::clamp<Index>(kGroupValues / ((maps + 3) * area), 1, count);
  const double cycles = double(group) * area * (maps + window / 2);
  share_jobs(team, divide_up(count, group), cycles, [&](const Team& inner_team) {
    return [&, contrast = Contrast(group, height, width, window)](Index job) mutable {
      const Index start = job * group * maps * area, images = std::min(group, count - job * group);
      inner_team.for_each(
          as_given ? 0 : images * bands, 0.5 * images * maps * area, [&](Index task) {
            const Index image = job * group + task / bands, top = task % bands * band;
            reading_maps([&] {
              batch.load(image, {top, 0, std::min(band, height - top), width},
                         normalized + image * maps * area + top * width, width, area);
            });
          });
      for_each_run(inner_team, images, area, 0.5 * maps,
                   [&](Index image, Index first, Index pixels) {
                     const Index at = image * area + first;
                     steps.mean_and_variance(
                         {values + start + image * maps * area + first, maps, area, pixels},
                         contrast.means() + at, contrast.variances() + at);
                   });
      contrast.solve(inner_team, images);
      for_each_run(
          inner_team, images, area, 0.5 * maps, [&](Index image, Index first, Index pixels) {
            const Index at = image * area + first, corner = start + image * maps * area + first;
            steps.apply({values + corner, maps, area, pixels}, contrast.offsets() + at,
                        contrast.gains() + at, normalized + corner);
          });
    };
  });
}

}  // namespace sf
