#include "drivers/conv/tap_runner.hpp"

namespace sf {

TapRunner::TapRunner(const StagePlace& place)
    : stage_(place.stage),
      canvas_(place.canvas),
      output_cover_(canvas_.cover(place.output)),
      row_factors_(plane(Tap::kPixel, stage_.channels)) {
  planes_.resize(row_factors_ + (stage_.separable ? std::min(stage_.filters, kPassWidth) : 0) *
                                    canvas_.plane_stride);
  const Index corner = -stage_.left() - (stage_.separable ? 0 : stage_.above() * canvas_.pitch);
  for (const Tap& tap : stage_.taps) {
    offsets_.push_back(plane(tap.source, tap.channel) + corner + tap.row * canvas_.pitch +
                       tap.column);
  }
  if (stage_.separable) {
    column_offsets_.resize(stage_.height);
    row_factor_cover_ =
        canvas_.cover({place.input.y, place.output.x, place.input.height, place.output.width});
  }
}

// Each channel has three planes. The first holds its difference from channel 0, or for channel 0
// the pixels themselves.
Index TapRunner::plane(Tap::Source source, Index channel) const {
  return (3 * channel + std::max(source - 1, 0)) * canvas_.plane_stride;
}

void TapRunner::subtract(const float* to, const float* from, Index difference) {
  const Index begin = canvas_.steps_begin;
  kernels_.subtract(to + begin, from + begin, &planes_[difference + begin], canvas_.steps_count);
}

void TapRunner::read(const float* input) {
  const Index begin = canvas_.steps_begin;
  if (stage_.taps[0].source == Tap::kPixel) {
    std::copy_n(input + begin, canvas_.steps_count, &planes_[plane(Tap::kPixel, 0) + begin]);
  }
  for (Index c = 0; c < stage_.channels; ++c) {
    const float* channel = input + c * canvas_.plane_stride;
    if (c > 0 && stage_.steps_between_channels)
      subtract(channel, input, plane(Tap::kChannelStep, c));
    if (stage_.height > 1 && !stage_.separable) {
      kernels_.take_steps(channel + begin, canvas_.pitch,
                          &planes_[plane(Tap::kStepRight, c) + begin],
                          &planes_[plane(Tap::kStepDown, c) + begin], canvas_.steps_count);
    } else if (stage_.width > 1) {
      subtract(channel + 1, channel, plane(Tap::kStepRight, c));
    }
  }
}

Taps<float> TapRunner::taps(const FilterGroup& group, const std::vector<Index>& offsets) const {
  return {planes_.data(),     offsets.data(),        group.weights.data(),
          group.slots.data(), Index(offsets.size()), Index(group.slots.size())};
}

void TapRunner::respond(const Pass& pass, Output output) {
  const auto run = [&](const Taps<float>& own) {
    run_kernel(kernels_.taps_to_maps, kernels_.taps_to_bits, output, own,
               output_cover_.positions());
    if (auto* bits = std::get_if<BitOutput>(&output)) bits->overwrite = false;
  };
  if (!stage_.separable) return run(taps(pass.first, offsets_));
  const Index pitch = canvas_.pitch, steps = plane(Tap::kStepDown, 0),
              top = -stage_.above() * pitch;
  kernels_.taps_to_maps(taps(pass.first, offsets_), row_factor_cover_.positions(),
                        {&planes_[row_factors_], canvas_.plane_stride, canvas_.inside.data()});
  for (std::size_t r = 0; r < pass.columns.size(); ++r) {
    const ColumnGroup& group = pass.columns[r];
    const Index rows = row_factors_ + r * canvas_.plane_stride;
    if (group.by_parts) subtract(&planes_[rows + pitch], &planes_[rows], steps);
    for (Index i = 0; i < stage_.height; ++i) {
      column_offsets_[i] = (group.by_parts && i > 0 ? steps - pitch : rows) + top + i * pitch;
    }
    run(taps(group, column_offsets_));
  }
}

}  // namespace sf
