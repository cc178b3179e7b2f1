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
  plane_size_ = at(canvas.height + margin, 0);
  // Vectors read past a plane's end. An odd number of cache lines spreads planes over cache sets.
  plane_stride_ =
      (divide_up(plane_size_ + pitch_ + gap + 2 * kMaxLanes, kMaxLanes) | 1) * kMaxLanes;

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

void Cascade::take_steps(std::size_t depth, Index input) {
  const Stage& stage = network_[depth];
  StagePlan& plan = plans_[depth];
  if (stage.taps[0].source == Tap::kPixel) plan.tap_offsets[0] = input + plan.corner;

  // Steps are zero more than a row away from the canvas.
  const Index begin = std::max<Index>(origin_ - pitch_ - 1, 0) / kMaxLanes * kMaxLanes;
  const Index count = at(regions_[0].height, 0) - begin;
  const float* first = &planes_[input + begin];
  for (Index c = 0; c < stage.channels; ++c) {
    const float* channel = first + c * plane_stride_;
    const auto step = [&](Tap::Source source, const float* to, const float* from) {
      kernels_.subtract(
          to, from, &planes_[plan.steps + step_plane(source, c) * plane_stride_ + begin], count);
    };
    if (c > 0) step(Tap::kChannelStep, channel, first);
    if (stage.width > 1) step(Tap::kStepRight, channel + 1, channel);
    if (stage.height > 1 && !stage.separable) step(Tap::kStepDown, channel + pitch_, channel);
  }
}

void Cascade::run_stage(std::size_t depth, Index map, Index input) {
  if (depth == network_.size()) return (*map_sink_)(map, tile_of(&planes_[input]));
  const Stage& stage = network_[depth];
  const StagePlan& plan = plans_[depth];
  const bool hashes = code_sink_ && depth + 1 == network_.size();
  const Positions positions = plan.output_cover.positions();
  take_steps(depth, input);

  const Pass* pass = stage.passes_for(map);
  for (Index first = 0; first < stage.filters; first += kPassWidth, ++pass) {
    const TapPass taps{planes_.data(), plan.tap_offsets.data(), pass->tap_weights.data(),
                       Index(stage.taps.size()), pass->tap_filters};
    const MapOutput maps{&planes_[plan.outputs], plane_stride_, mask_.data()};
    const BitOutput bits{codes_.data(), int(stage.filters - 1 - first), first == 0};
    if (stage.separable) {
      kernels_.taps_to_maps(taps, plan.row_factor_cover.positions(),
                            {&planes_[plan.row_factors], plane_stride_, mask_.data()});
      Index tops[kPassWidth];
      for (Index f = 0; f < pass->filters; ++f) {
        tops[f] = plan.row_factors + pass->row_factor[f] * plane_stride_ - stage.above() * pitch_;
      }
      const ColumnPass columns{planes_.data(), tops,          pass->column_weights.data(),
                               stage.height,   pass->filters, pitch_};
      hashes ? kernels_.columns_to_bits(columns, positions, bits)
             : kernels_.columns_to_maps(columns, positions, maps);
    } else {
      hashes ? kernels_.taps_to_bits(taps, positions, bits)
             : kernels_.taps_to_maps(taps, positions, maps);
    }
    for (Index f = 0; f < pass->filters && !hashes; ++f) {
      run_stage(depth + 1, map * stage.filters + first + f, plan.outputs + f * plane_stride_);
    }
  }
  if (hashes) (*code_sink_)(map, tile_of(codes_.data()));
}

}  // namespace sf
