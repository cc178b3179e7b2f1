// A stage's filters, rewritten as the passes that the convolution kernels run.
//
// Filters are summed by parts: they weigh one corner pixel and the differences of neighbouring
// pixels. That takes no more taps, and one fewer for a zero-sum filter, whose response to a flat
// patch is then exactly zero on every CPU.
#pragma once

#include <compare>
#include <functional>
#include <vector>

#include "kernels/convolution.hpp"

namespace sf {

// `values` is (banks, filters, channels, height, width). One bank serves every input map; otherwise
// each map has its own.
struct FilterBanks {
  const float* values;
  Index banks, filters, channels, height, width;
};

struct Tap {
  enum Source {
    kPixel,        // the first channel itself
    kChannelStep,  // this channel minus the first
    kStepRight,    // the pixel to the right minus this one
    kStepDown,     // the pixel below minus this one
  };
  Source source;
  Index channel, row, column;

  auto operator<=>(const Tap&) const = default;
};

// Filters that read the same taps.
struct FilterGroup {
  std::vector<float> weights;  // [tap][kPassWidth]
  std::vector<int> slots;
};

// The columns of the separable filters that share a row factor.
struct ColumnGroup : FilterGroup {
  // If so, the first tap weighs the top pixel and the others the steps down from it.
  bool by_parts = false;
};

// Up to kPassWidth filters. For separable ones, `first` has their distinct row factors.
struct Pass {
  Index filters;
  FilterGroup first;
  std::vector<ColumnGroup> columns;  // one for each row factor
  std::vector<std::int32_t> words;   // the weights as bytes, for that method
};

struct Stage {
  // The direct method, Winograd's and 8-bit integers. Each has a runner. The last two treat a group
  // of taps as one, and have their own weights.
  enum Method { kTaps, kStrips, kWords };

  // Throws if `separable` and a filter is not a column times one row per channel.
  Stage(const FilterBanks& source, bool separable);

  // Zero padding keeps the size. An even filter reaches further down and right.
  Index above() const { return (height - 1) / 2; }
  Index left() const { return (width - 1) / 2; }
  const Pass* passes_for(Index map) const {
    return &passes[banks == 1 ? 0 : map * passes_per_bank];
  }
  double multiply_adds_per_pixel() const;
  // Whether the filters are dense, and sum to zero in each channel.
  bool weighs_only_steps() const;
  // Fills `groups` with the distinct results of `group_of`, and returns each tap's place there.
  std::vector<Index> group_taps(const std::function<Tap(const Tap&)>& group_of);

  Index banks, filters, channels, height, width, passes_per_bank;
  bool separable, steps_between_channels = false;
  std::vector<Tap> taps;  // a kPixel tap, if any, is the first
  std::vector<Pass> passes;
  Method method = kTaps;
  std::vector<Tap> groups;
  bool has_tie_thresholds = false;  // for a network's last stage; see ties.hpp
};

using Network = std::vector<Stage>;

}  // namespace sf
