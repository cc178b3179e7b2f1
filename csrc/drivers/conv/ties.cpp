#include "drivers/conv/ties.hpp"

#include <cmath>
#include <span>

namespace sf {
namespace {

using Filter = std::span<const float>;

// Weights that differ by less than this share of the largest are equal but for their rounding.
constexpr float kWeightRounding = 0x1p-21f;
// A weight below this share of the largest is a zero that was computed in float64.
constexpr float kZeroWeight = 0x1p-40f;

// Whether most weights have a twin of the same magnitude. A few weights are tried, since every call
// to encode pays for this. One twin would not do: nearly symmetric learned filters have them by
// chance.
bool is_symmetric(Filter filter, float tolerance) {
  const Index trials = std::min<Index>(filter.size(), 9);
  Index unpaired = 0;
  for (Index i = 0; i < trials; ++i) {
    const float magnitude = std::abs(filter[i]);
    int equal = 0;
    for (float weight : filter) equal += std::abs(std::abs(weight) - magnitude) <= tolerance;
    if (equal < 2 && 2 * ++unpaired >= trials) return false;
  }
  return true;
}

// Whether the weights are multiples of one unit, of which the smallest has 1, 2, 3, 4, 6 or 12.
bool is_scaled_integers(Filter filter, double smallest, float tolerance) {
  return std::ranges::all_of(filter, [&](double weight) {
    const double unit = smallest / 12;
    return std::abs(weight - unit * std::round(weight / unit)) <= tolerance;
  });
}

bool filter_can_tie(Filter filter) {
  float smallest = HUGE_VALF, largest = 0;
  for (float weight : filter) {
    smallest = std::min(smallest, std::abs(weight));
    largest = std::max(largest, std::abs(weight));
  }
  if (largest == 0) return false;  // its responses are exact
  const float tolerance = kWeightRounding * largest;
  // Any weight is nearly a multiple of a tiny unit, hence the limit on the ratio.
  return smallest <= kZeroWeight * largest || is_symmetric(filter, tolerance) ||
         (largest <= 64 * smallest && is_scaled_integers(filter, smallest, tolerance));
}

Filter filter_at(const FilterBanks& banks, Index index) {
  const Index size = banks.channels * banks.height * banks.width;
  return {banks.values + index * size, std::size_t(size)};
}

}  // namespace

bool can_tie(const FilterBanks& banks) {
  for (Index i = 0; i < banks.banks * banks.filters; ++i) {
    if (filter_can_tie(filter_at(banks, i))) return true;
  }
  return false;
}

std::vector<float> with_unit_norms(const FilterBanks& banks) {
  std::vector<float> scaled;
  for (Index i = 0; i < banks.banks * banks.filters; ++i) {
    const Filter filter = filter_at(banks, i);
    double norm = 0;
    for (float weight : filter) norm += std::abs(weight);
    for (float weight : filter) scaled.push_back(norm > 0 ? float(weight / norm) : 0);
  }
  return scaled;
}

TieThresholds::TieThresholds(const Network& network, const Canvas& canvas, Index height)
    : network_(network),
      canvas_(canvas),
      count_(height * canvas.pitch),
      across_(canvas.plane_stride),
      maxima_(canvas.plane_stride) {}

// The maximum spreads stage by stage, as the responses do, since the canvas pads only one stage.
const float* TieThresholds::of(const float* pixels) {
  const auto spread = [&](const float* from, Index stride, Index before, Index length, float gain,
                          Buffer<float>& to) {
    const Index origin = canvas_.origin;
    kernels<ConvolutionKernels>().window_maxima(from + origin - before * stride, stride, length,
                                                gain, &canvas_.inside[origin], &to[origin], count_);
    return to.data();
  };
  const Index channels = network_.front().channels;
  const float* plane = pixels;
  if (channels > 1) plane = spread(pixels, canvas_.plane_stride, 0, channels, 1, maxima_);
  for (const Stage& stage : network_) {
    const float gain = &stage == &network_.back() ? kTieTolerance : 1;
    plane = spread(plane, 1, stage.left(), stage.width, 1, across_);
    plane = spread(plane, canvas_.pitch, stage.above(), stage.height, gain, maxima_);
  }
  return plane;
}

}  // namespace sf
