#include "drivers/conv/strip_runner.hpp"

#include <bit>

#include "drivers/conv/winograd.hpp"

namespace sf {
namespace {

Index bands(const Stage& stage) {
  return std::max<Index>(divide_up(stage.height - 1, kStripRows), 1);
}

// Filters of small integers, or with zeros, give exact ties that only the direct method keeps.
bool has_round_weights(const Stage& stage) {
  for (const Pass& pass : stage.passes) {
    for (Index f = 0; f < pass.filters; ++f) {
      std::size_t round = 0;
      for (std::size_t tap = 0; tap < stage.taps.size(); ++tap) {
        round +=
            (std::bit_cast<std::uint32_t>(pass.first.weights[tap * kPassWidth + f]) & 0x3ff) == 0;
      }
      if (4 * round > stage.taps.size()) return true;
    }
  }
  return false;
}

}  // namespace

void use_strips_if_faster(Stage& stage, Index height, Index width) {
  if (!stage.weighs_only_steps() || stage.height < 2) return;
  const Index lanes = kernels<ConvolutionKernels>().lanes;
  // In multiply-adds per response: the products, combining them, and transforming the input.
  const double cost =
      2.0 * stage.channels * stage.width * bands(stage) + 9 + 24.0 * stage.channels / stage.filters;
  const double padded = double(round_up(height, kStripRows)) * round_up(width, lanes);
  const double direct = (stage.taps.size() + 3.0) * height *
                        std::min(round_up(width, lanes), width + stage.width / 2);
  if (cost * padded > 0.9 * direct || has_round_weights(stage)) return;

  const auto group_of = [&](const Tap& tap) {
    return Tap{tap.source, tap.channel,
               std::min(tap.row / kStripRows, bands(stage) - 1) * kStripRows, tap.column};
  };
  const std::vector<Index> groups = stage.group_taps(group_of);
  const PointMatrix transform = filter_transform(kStripTaps);
  for (Pass& pass : stage.passes) {
    std::vector<double> sums(kPoints * stage.groups.size() * kPassWidth);
    for (std::size_t tap = 0; tap < stage.taps.size(); ++tap) {
      const Index row = stage.taps[tap].row - stage.groups[groups[tap]].row;
      for (Index point = 0; point < kPoints; ++point) {
        for (Index f = 0; f < kPassWidth; ++f) {
          sums[(point * stage.groups.size() + groups[tap]) * kPassWidth + f] +=
              double(transform.of[point][row]) * pass.first.weights[tap * kPassWidth + f];
        }
      }
    }
    pass.first.weights.assign(sums.begin(), sums.end());
  }
  stage.method = Stage::kStrips;
}

StripRunner::StripRunner(const StagePlace& place)
    : stage_(place.stage),
      canvas_(place.canvas),
      output_(place.output),
      strips_(divide_up(output_.height, kStripRows) + bands(stage_) - 1),
      point_stride_(round_up(round_up(output_.width, canvas_.lanes) + stage_.width, canvas_.lanes)),
      output_cover_(canvas_.cover(output_)),
      points_(transformed(Tap::kStepRight, stage_.channels)),
      mask_scratch_(canvas_.plane_stride) {
  for (const Tap& tap : stage_.taps) {
    const Index from = tap.channel * canvas_.plane_stride +
                       (tap.row - stage_.above()) * canvas_.pitch + tap.column - stage_.left();
    steps_.push_back({from, from + (tap.source == Tap::kStepDown ? canvas_.pitch : 1)});
  }
  for (const Tap& group : stage_.groups) {
    point_offsets_.push_back(transformed(group.source, group.channel) +
                             group.row / kStripRows * kPoints * point_stride_ + group.column);
  }
  for (Index y = 0; y < output_.height; y += kStripRows) {
    for (Index x = 0; x < output_.width; x += canvas_.lanes) {
      starts_.starts.push_back(std::int32_t(y / kStripRows * kPoints * point_stride_ + x));
      destinations_.push_back(std::int32_t(canvas_.at(output_.y + y, output_.x + x)));
    }
  }
  starts_.finish();
}

Index StripRunner::transformed(Tap::Source source, Index channel) const {
  return (2 * channel + (source == Tap::kStepDown)) * strips_ * kPoints * point_stride_;
}

void StripRunner::read(const float* input) {
  mask_ = kernels_.mask_flat(input, steps_.data(), steps_.size(), output_cover_.positions(),
                             canvas_.inside.data(), mask_scratch_.data());
  const Index corner = canvas_.at(output_.y - stage_.above(), output_.x - stage_.left());
  for (Index c = 0; c < stage_.channels; ++c) {
    const float* plane = input + c * canvas_.plane_stride + corner;
    kernels_.transform_right(plane, canvas_.pitch, strips_, output_.width + stage_.width - 2,
                             &points_[transformed(Tap::kStepRight, c)], point_stride_);
    kernels_.transform_down(plane, canvas_.pitch, strips_, output_.width,
                            &points_[transformed(Tap::kStepDown, c)], point_stride_);
  }
}

void StripRunner::respond(const Pass& pass, Output output) {
  const StripPass strips{{points_.data(), point_offsets_.data(), pass.first.weights.data(),
                          pass.first.slots.data(), Index(point_offsets_.size()), pass.filters},
                         point_stride_,
                         destinations_.data(),
                         canvas_.pitch,
                         mask_};
  run_kernel(kernels_.strips_to_maps, kernels_.strips_to_bits, output, strips, starts_.positions());
}

}  // namespace sf
