#include "drivers/cascade.hpp"

#include <utility>

namespace sf {
namespace {

// Each channel has a plane for kChannelStep, kStepRight and kStepDown.
constexpr Index kStepPlanes = 3;

Index step_plane(Tap::Source source, Index channel) { return channel * kStepPlanes + source - 1; }

// Rows that start on a vector boundary are faster to load, unless they end in idle lanes. Tightly
// packed rows let a vector run on into the next row.
Index choose_pitch(Index width, Index gap, Index lanes) {
  const Index tight = width + gap;
  return round_up(width, lanes) <= 1.12 * tight ? round_up(tight, lanes) : tight;
}

}  // namespace

Index map_count(const Network& network, std::size_t depth) {
  Index count = 1;
  for (std::size_t s = 0; s < depth; ++s) count *= network[s].filters;
  return count;
}

double cycles_a_pixel(const Network& network) {
  double cycles = 0.5;
  for (std::size_t s = 0; s < network.size(); ++s) {
    cycles += map_count(network, s) * (network[s].multiply_adds_a_pixel() / 28 + 0.5);
  }
  return cycles;
}

Cascade::Cascade(const Network& network, const ImageBatch& images)
    : network_(network),
      images_(images),
      kernels_(kernels<ConvolutionKernels>()),
      next_regions_(network.size() + 1),
      plans_(network.size()) {}

void Cascade::maps(Index image, Rect tile, const MapSink& sink) {
  load(image, tile);
  map_sink_ = &sink;
  code_sink_ = nullptr;
  run_stage(0, 0, 0);
}

void Cascade::codes(Index image, Rect tile, const CodeSink& sink) {
  load(image, tile);
  code_sink_ = &sink;
  run_stage(0, 0, 0);
}

void Cascade::load(Index image, Rect tile) {
  Rect region = next_regions_.back() = tile;
  for (std::size_t s = network_.size(); s-- > 0;) {
    const Stage& stage = network_[s];
    const Index bottom = std::min(region.y + region.height + stage.height / 2, images_.height());
    const Index right = std::min(region.x + region.width + stage.width / 2, images_.width());
    region.y = std::max<Index>(region.y - stage.above(), 0);
    region.x = std::max<Index>(region.x - stage.left(), 0);
    next_regions_[s] = region = {region.y, region.x, bottom - region.y, right - region.x};
  }
  for (Rect& relative : next_regions_) relative.y -= region.y, relative.x -= region.x;
  if (next_regions_ != regions_) plan(next_regions_);
  images_.load(image, region, &planes_[origin_], pitch_, plane_stride_);
}

void Cascade::plan(const std::vector<Rect>& regions) {
  regions_ = regions;
  const Rect &canvas = regions.front(), &tile = regions.back();
  Index gap = 0, margin = 0;
  for (const Stage& stage : network_) {
    gap = std::max(gap, stage.width / 2);
    margin = std::max(margin, stage.height / 2);
  }
  pitch_ = choose_pitch(canvas.width, gap, kernels_.lanes);
  origin_ = round_up(margin * pitch_ + gap + tile.x, kMaxLanes) - tile.x;
  const Index plane_size = at(canvas.height + margin, 0);
  // Vectors read past a plane's end. An odd number of cache lines spreads planes over cache sets.
  plane_stride_ = (divide_up(plane_size + pitch_ + gap + 2 * kMaxLanes, kMaxLanes) | 1) * kMaxLanes;

  // Steps are zero more than a row away from the canvas, so only that far is written.
  steps_begin_ = std::max<Index>(origin_ - pitch_ - 1, 0) / kMaxLanes * kMaxLanes;
  steps_count_ = at(canvas.height, 0) - steps_begin_;

  Index used = images_.channels() * plane_stride_;
  const auto take_planes = [&](Index count) {
    return std::exchange(used, used + count * plane_stride_);
  };
  for (std::size_t s = 0; s < network_.size(); ++s) {
    const Stage& stage = network_[s];
    const Rect &input = regions[s], &output = regions[s + 1];
    StagePlan& plan = plans_[s];
    plan.steps = take_planes(stage.channels * kStepPlanes);
    plan.row_factors = take_planes(stage.separable ? std::min(stage.filters, kPassWidth) : 0);
    plan.outputs = take_planes(std::min(stage.filters, kPassWidth));
    plan.corner = -stage.left() - (stage.separable ? 0 : stage.above() * pitch_);
    plan.tap_offsets.clear();
    for (const Tap& tap : stage.taps) {
      plan.tap_offsets.push_back(plan.steps + step_plane(tap.source, tap.channel) * plane_stride_ +
                                 plan.corner + tap.row * pitch_ + tap.column);
    }
    plan.output_cover = cover(output);
    if (stage.separable) {
      plan.column_offsets.resize(stage.height);
      plan.row_factor_cover = cover({input.y, output.x, input.height, output.width});
    }
  }
  planes_.assign(used, 0.0f);
  codes_.resize(plane_stride_);
  mask_.assign(plane_stride_, 0);
  for (Index y = 0; y < canvas.height; ++y) std::fill_n(&mask_[at(y, 0)], canvas.width, ~0u);
}

Cascade::Cover Cascade::cover(Rect region) const {
  Cover result;
  Index next = 0;
  for (Index y = region.y; y < region.y + region.height; ++y) {
    const Index start = at(y, region.x);
    for (next = std::max(next, start); next < start + region.width; next += kernels_.lanes) {
      result.starts.push_back(std::int32_t(next));
    }
  }
  result.starts.insert(result.starts.end(), kSparePositions, std::int32_t(result.starts.back()));
  return result;
}

void Cascade::subtract(Index to, Index from, Index difference) {
  float* planes = &planes_[steps_begin_];
  kernels_.subtract(planes + to, planes + from, planes + difference, steps_count_);
}

void Cascade::take_steps(std::size_t depth, Index input) {
  const Stage& stage = network_[depth];
  StagePlan& plan = plans_[depth];
  if (stage.taps[0].source == Tap::kPixel) plan.tap_offsets[0] = input + plan.corner;
  for (Index c = 0; c < stage.channels; ++c) {
    const Index channel = input + c * plane_stride_;
    const auto steps = [&](Tap::Source source) {
      return plan.steps + step_plane(source, c) * plane_stride_;
    };
    if (c > 0 && stage.steps_between_channels) subtract(channel, input, steps(Tap::kChannelStep));
    if (stage.height > 1 && !stage.separable) {
      float* planes = &planes_[steps_begin_];
      kernels_.take_steps(planes + channel, pitch_, planes + steps(Tap::kStepRight),
                          planes + steps(Tap::kStepDown), steps_count_);
    } else if (stage.width > 1) {
      subtract(channel + 1, channel, steps(Tap::kStepRight));
    }
  }
}

TapPass Cascade::taps(const FilterGroup& group, const std::vector<Index>& offsets) const {
  return {planes_.data(),     offsets.data(),        group.weights.data(),
          group.slots.data(), Index(offsets.size()), Index(group.slots.size())};
}

void Cascade::run_stage(std::size_t depth, Index map, Index input) {
  if (depth == network_.size()) return (*map_sink_)(map, tile_of(&planes_[input]));
  const Stage& stage = network_[depth];
  StagePlan& plan = plans_[depth];
  const bool hashes = code_sink_ && depth + 1 == network_.size();
  const auto maps_at = [&](Index planes) {
    return MapOutput{&planes_[planes], plane_stride_, mask_.data()};
  };
  take_steps(depth, input);

  const Pass* pass = stage.passes_for(map);
  bool overwrite = true;
  for (Index first = 0; first < stage.filters; first += kPassWidth, ++pass) {
    const auto respond = [&](const TapPass& taps) {
      const Positions positions = plan.output_cover.positions();
      if (!hashes) return kernels_.taps_to_maps(taps, positions, maps_at(plan.outputs));
      const int top_bit = int(stage.filters - 1 - first);
      kernels_.taps_to_bits(taps, positions,
                            {codes_.data(), top_bit, std::exchange(overwrite, false)});
    };
    if (!stage.separable) {
      respond(taps(pass->first, plan.tap_offsets));
    } else {
      kernels_.taps_to_maps(taps(pass->first, plan.tap_offsets), plan.row_factor_cover.positions(),
                            maps_at(plan.row_factors));
      for (std::size_t r = 0; r < pass->columns.size(); ++r) {
        const ColumnGroup& group = pass->columns[r];
        const Index rows = plan.row_factors + r * plane_stride_, top = -stage.above() * pitch_;
        const Index steps = plan.steps + step_plane(Tap::kStepDown, 0) * plane_stride_;
        if (group.by_parts) subtract(rows + pitch_, rows, steps);
        for (Index i = 0; i < stage.height; ++i) {
          plan.column_offsets[i] =
              (group.by_parts && i > 0 ? steps - pitch_ : rows) + top + i * pitch_;
        }
        respond(taps(group, plan.column_offsets));
      }
    }
    for (Index f = 0; f < pass->filters && !hashes; ++f) {
      run_stage(depth + 1, map * stage.filters + first + f, plan.outputs + f * plane_stride_);
    }
  }
  if (hashes) (*code_sink_)(map, tile_of(codes_.data()));
}

}  // namespace sf
