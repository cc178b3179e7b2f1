#include "drivers/conv/stage.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>
#include <stdexcept>

#include "drivers/runtime/buffer.hpp"

namespace sf {
namespace {

// Relative differences this small are left over from storing a filter as float32.
constexpr double kSumRounding = 0x1p-22;
constexpr double kRankRounding = 0x1p-20;

double snap(double sum, double magnitude) {
  return std::abs(sum) <= kSumRounding * magnitude ? 0 : sum;
}

double snapped_sum(const float* values, Index count) {
  double sum = 0, magnitude = 0;
  for (Index i = 0; i < count; ++i) sum += values[i], magnitude += std::abs(values[i]);
  return snap(sum, magnitude);
}

// Writes the weights of a (channels, height, width) filter, in the order of `all_taps`. A
// difference takes the sum of the weights of all pixels that lie beyond it.
void sum_by_parts(const float* filter, Index channels, Index height, Index width, float* weights) {
  const Index area = height * width;
  double total = 0, total_magnitude = 0;
  for (Index c = 0; c < channels; ++c) {
    double below = 0, magnitude = 0;
    for (Index i = height - 1; i >= 0; --i) {
      const Index row = c * area + i * width;
      double right = 0, row_magnitude = 0;
      for (Index j = width - 1; j >= 0; --j) {
        right += filter[row + j];
        row_magnitude += std::abs(filter[row + j]);
        weights[(row + j) * kPassWidth] = float(right);
      }
      below += right, magnitude += row_magnitude;
      weights[row * kPassWidth] = float(below);
    }
    weights[c * area * kPassWidth] = float(snap(below, magnitude));
    total += snap(below, magnitude), total_magnitude += magnitude;
  }
  weights[0] = float(snap(total, total_magnitude));
}

std::vector<Tap> all_taps(Index channels, Index height, Index width) {
  std::vector<Tap> taps;
  for (Index c = 0; c < channels; ++c) {
    for (Index i = 0; i < height; ++i) {
      if (i == 0) taps.push_back({c == 0 ? Tap::kPixel : Tap::kChannelStep, c, 0, 0});
      if (i > 0) taps.push_back({Tap::kStepDown, c, i - 1, 0});
      for (Index j = 1; j < width; ++j) taps.push_back({Tap::kStepRight, c, i, j - 1});
    }
  }
  return taps;
}

// Splits rank-one filters into a column and a (channels, width) row factor, reusing row factors.
class Factoriser {
 public:
  explicit Factoriser(const FilterBanks& shape) : shape_(shape), column(shape.height) {}

  // Returns the index of the filter's row factor, and leaves its column in `column`.
  Index split(const float* filter) {
    const Index size = shape_.channels * shape_.height * shape_.width;
    const float* peak = std::max_element(
        filter, filter + size, [](float a, float b) { return std::abs(a) < std::abs(b); });
    const double tolerance = kRankRounding * std::abs(*peak);
    for (std::size_t known = 0; known < rows.size(); ++known) {
      if (fits(filter, rows[known], tolerance)) return known;
    }
    std::vector<float> row(shape_.channels * shape_.width);
    const Index peak_row = (peak - filter) / shape_.width % shape_.height;
    for (std::size_t k = 0; k < row.size(); ++k) row[k] = at(filter, peak_row, k);
    if (!fits(filter, row, tolerance)) {
      throw std::invalid_argument(
          "A filter is not separable: it is not a column times a row. Pass separable=False.");
    }
    rows.push_back(row);
    return rows.size() - 1;
  }

 private:
  float at(const float* filter, Index row, Index k) const {
    return filter[(k / shape_.width * shape_.height + row) * shape_.width + k % shape_.width];
  }

  bool fits(const float* filter, const std::vector<float>& row, double tolerance) {
    for (Index i = 0; i < shape_.height; ++i) {
      double overlap = 0, energy = 0;
      for (std::size_t k = 0; k < row.size(); ++k) {
        overlap += double(at(filter, i, k)) * row[k];
        energy += double(row[k]) * row[k];
      }
      const double factor = energy > 0 ? overlap / energy : 0;
      for (std::size_t k = 0; k < row.size(); ++k) {
        if (std::abs(at(filter, i, k) - factor * row[k]) > tolerance) return false;
      }
      column[i] = float(factor);
    }
    return true;
  }

  const FilterBanks& shape_;

 public:
  std::vector<float> column;
  std::vector<std::vector<float>> rows;
};

// Adds a filter to a group, and returns where its weights go.
float* add_filter(FilterGroup& group, Index slot, Index taps) {
  group.weights.resize(taps * kPassWidth);
  group.slots.push_back(int(slot));
  return &group.weights[group.slots.size() - 1];
}

Pass make_pass(const FilterBanks& shape, const float* filters, Index count, bool separable) {
  const Index channels = shape.channels, height = shape.height, width = shape.width;
  const Index size = channels * height * width;
  Pass pass{count, {}, {}, {}};
  if (!separable) {
    for (Index f = 0; f < count; ++f) {
      sum_by_parts(filters + f * size, channels, height, width, add_filter(pass.first, f, size));
    }
    return pass;
  }

  Factoriser factors(shape);
  std::vector<Index> row_of;
  std::vector<std::vector<float>> columns;
  for (Index f = 0; f < count; ++f) {
    row_of.push_back(factors.split(filters + f * size));
    columns.push_back(factors.column);
  }
  for (Index r = 0; r < Index(factors.rows.size()); ++r) {
    const float* row = factors.rows[r].data();
    sum_by_parts(row, channels, 1, width, add_filter(pass.first, r, channels * width));
    // A column is summed by parts only if it sums to zero and its row does not: then it alone makes
    // the response to a flat patch zero.
    bool passes_flat = false, column_cancels = false;
    for (Index c = 0; c < channels; ++c) passes_flat |= snapped_sum(row + c * width, width) != 0;
    for (Index f = 0; f < count; ++f) {
      column_cancels |= row_of[f] == r && snapped_sum(columns[f].data(), height) == 0;
    }
    ColumnGroup& group = pass.columns.emplace_back();
    group.by_parts = passes_flat && column_cancels;
    for (Index f = 0; f < count; ++f) {
      if (row_of[f] != r) continue;
      float* weights = add_filter(group, f, height);
      for (Index i = 0; i < height; ++i) weights[i * kPassWidth] = columns[f][i];
      if (group.by_parts) sum_by_parts(columns[f].data(), 1, height, 1, weights);
    }
  }
  return pass;
}

}  // namespace

Stage::Stage(const FilterBanks& source, bool separable)
    : banks(source.banks),
      filters(source.filters),
      channels(source.channels),
      height(source.height),
      width(source.width),
      passes_per_bank(divide_up(filters, kPassWidth)),
      separable(separable) {
  for (Index bank = 0; bank < banks; ++bank) {
    for (Index first = 0; first < filters; first += kPassWidth) {
      const float* values = source.values + (bank * filters + first) * channels * height * width;
      passes.push_back(make_pass(source, values, std::min(kPassWidth, filters - first), separable));
    }
  }

  // Drops the taps that no filter weighs, but leaves the kernels at least one.
  const std::vector<Tap> candidates = all_taps(channels, separable ? 1 : height, width);
  for (std::size_t tap = 0; tap < candidates.size(); ++tap) {
    const bool used = std::any_of(passes.begin(), passes.end(), [&](const Pass& pass) {
      const float* weights = &pass.first.weights[tap * kPassWidth];
      return std::any_of(weights, weights + kPassWidth, [](float weight) { return weight != 0; });
    });
    if (!used && (!taps.empty() || tap + 1 < candidates.size())) continue;
    for (Pass& pass : passes) {
      float* weights = pass.first.weights.data();
      std::memmove(weights + taps.size() * kPassWidth, weights + tap * kPassWidth,
                   kPassWidth * sizeof(float));
    }
    taps.push_back(candidates[tap]);
    steps_between_channels |= taps.back().source == Tap::kChannelStep;
  }
}

double Stage::multiply_adds_per_pixel() const {
  if (method != kTaps)
    return filters * (method == kStrips ? 2.0 * groups.size() + 7 : groups.size());
  return double(filters) * (taps.size() + (separable ? height : 0));
}

bool Stage::weighs_only_steps() const {
  return !separable && !steps_between_channels && taps[0].source != Tap::kPixel;
}

std::vector<Index> Stage::group_taps(const std::function<Tap(const Tap&)>& group_of) {
  std::map<Tap, Index> known;
  std::vector<Index> places;
  for (const Tap& tap : taps) {
    const auto [entry, is_new] = known.emplace(group_of(tap), groups.size());
    if (is_new) groups.push_back(entry->first);
    places.push_back(entry->second);
  }
  return places;
}

}  // namespace sf
