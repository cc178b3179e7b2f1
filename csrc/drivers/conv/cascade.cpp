#include "drivers/conv/cascade.hpp"

#include "drivers/conv/strip_runner.hpp"
#include "drivers/conv/tap_runner.hpp"
#include "drivers/conv/word_runner.hpp"

namespace sf {
namespace {

// Rows that start on a vector boundary are faster to load, unless they end in idle lanes. Tightly
// packed rows let a vector run on into the next row.
Index choose_pitch(Index width, Index gap, Index lanes) {
  const Index tight = width + gap;
  return round_up(width, lanes) <= 1.12 * tight ? round_up(tight, lanes) : tight;
}

Canvas make_canvas(const Network& network, const std::vector<Rect>& regions) {
  const Rect &whole = regions.front(), &tile = regions.back();
  Canvas canvas;
  canvas.lanes = kernels<ConvolutionKernels>().lanes;
  Index gap = 0, margin = 0, overhang = 0, min_pitch = 0;
  for (std::size_t s = 0; s < network.size(); ++s) {
    gap = std::max(gap, network[s].width / 2);
    margin = std::max(margin, network[s].height / 2);
    // Strips and words reach past the rows that their filters do.
    if (network[s].method != Stage::kTaps) overhang = kPoints;
    if (network[s].method == Stage::kStrips) {
      min_pitch =
          std::max(min_pitch, regions[s + 1].x + round_up(regions[s + 1].width, canvas.lanes));
    }
  }
  const Index pitch = canvas.pitch =
      std::max(choose_pitch(whole.width, gap, canvas.lanes), min_pitch);
  canvas.origin = round_up(margin * pitch + gap + tile.x, kMaxLanes) - tile.x;
  // Vectors read past a plane's end. An odd number of cache lines spreads planes over cache sets.
  const Index size = canvas.at(whole.height + margin + overhang + 1, 2 * gap + 2 * kMaxLanes);
  canvas.plane_stride = (divide_up(size, kMaxLanes) | 1) * kMaxLanes;
  canvas.steps_begin = std::max<Index>(canvas.origin - pitch - 1, 0) / kMaxLanes * kMaxLanes;
  canvas.steps_count = canvas.at(whole.height, 0) - canvas.steps_begin;
  canvas.inside.resize(canvas.plane_stride);
  for (Index y = 0; y < whole.height; ++y)
    std::fill_n(&canvas.inside[canvas.at(y, 0)], whole.width, ~0u);
  return canvas;
}

std::shared_ptr<StageRunner> make_runner(const StagePlace& place) {
  if (place.stage.method == Stage::kStrips) return std::make_shared<StripRunner>(place);
  if (place.stage.method == Stage::kWords) return std::make_shared<WordRunner>(place);
  return std::make_shared<TapRunner>(place);
}

}  // namespace

Index map_count(const Network& network, std::size_t depth) {
  Index count = 1;
  for (std::size_t s = 0; s < depth; ++s) count *= network[s].filters;
  return count;
}

double cycles_per_pixel(const Network& network) {
  double cycles = 0.5;
  for (std::size_t s = 0; s < network.size(); ++s) {
    cycles += map_count(network, s) * (network[s].multiply_adds_per_pixel() / 28 + 0.5);
  }
  return cycles;
}

Cascade::Cascade(const Network& network, const ImageBatch& images)
    : network_(network),
      images_(images),
      next_regions_(network.size() + 1),
      steps_(network.size()) {}

void Cascade::maps(Index image, Rect tile, const MapSink& sink) {
  load(image, tile);
  map_sink_ = &sink;
  code_sink_ = nullptr;
  run_stage(0, 0, pixels_.data());
}

void Cascade::codes(Index image, Rect tile, const CodeSink& sink) {
  load(image, tile);
  code_sink_ = &sink;
  thresholds_ = ties_ ? ties_->of(pixels_.data()) : nullptr;
  run_stage(0, 0, pixels_.data());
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
  images_.load(image, region, &pixels_[canvas_->origin], canvas_->pitch, canvas_->plane_stride);
}

void Cascade::plan(const std::vector<Rect>& regions) {
  regions_ = regions;
  canvas_ = std::make_shared<Canvas>(make_canvas(network_, regions));
  pixels_.assign(images_.channels() * plane_stride(), 0.0f);
  codes_.resize(plane_stride());
  if (!network_.empty() && network_.back().has_tie_thresholds) {
    ties_ = std::make_shared<TieThresholds>(network_, *canvas_, regions.front().height);
  }
  for (std::size_t s = 0; s < network_.size(); ++s) {
    steps_[s].runner.reset();
    steps_[s].runner = make_runner({network_[s], *canvas_, regions[s], regions[s + 1]});
    steps_[s].outputs.clear();
  }
}

void Cascade::run_stage(std::size_t depth, Index map, const float* input) {
  if (depth == network_.size()) return (*map_sink_)(map, tile_of(input));
  const Stage& stage = network_[depth];
  auto& [runner, outputs] = steps_[depth];
  const bool hashes = code_sink_ && depth + 1 == network_.size();
  runner->read(input);
  const Pass* pass = stage.passes_for(map);
  for (Index first = 0; first < stage.filters; first += kPassWidth, ++pass) {
    if (hashes) {
      runner->respond(
          *pass, BitOutput{codes_.data(), int(stage.filters - 1 - first), first == 0, thresholds_});
      continue;
    }
    outputs.resize(std::min(stage.filters, kPassWidth) * plane_stride());
    runner->respond(*pass, MapOutput{outputs.data(), plane_stride(), canvas_->inside.data()});
    for (Index f = 0; f < pass->filters; ++f) {
      run_stage(depth + 1, map * stage.filters + first + f, &outputs[f * plane_stride()]);
    }
  }
  if (hashes) (*code_sink_)(map, tile_of(codes_.data()));
}

}  // namespace sf
