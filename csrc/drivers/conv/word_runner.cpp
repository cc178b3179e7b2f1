#include "drivers/conv/word_runner.hpp"

#include <cmath>

namespace sf {
namespace {

// Rounding two pixels can add 1 to the step between them.
constexpr float kMaxStep = 126;

// With fewer taps, rounding and packing cost more than they save.
constexpr Index kMinTaps = 16;

// Where the last word of a run of steps along `pixels` starts.
Index last_word(Index pixels) { return std::max<Index>(pixels - 2, 0) / 4 * 4; }

const WordKernels& word_kernels() {
#ifdef SF_HAS_AVX
  if (active_isa() == Isa::avx512 && uses_vnni()) return table_for<WordKernels, Isa::avx512_vnni>();
#endif
  return kernels<WordKernels>();
}

}  // namespace

void use_words(Stage& stage) {
  if (!stage.weighs_only_steps() || stage.height * stage.width < kMinTaps) return;
  const std::vector<Index> groups = stage.group_taps([](Tap tap) {
    (tap.source == Tap::kStepRight ? tap.column : tap.row) &= ~3;
    return tap;
  });
  for (Pass& pass : stage.passes) {
    pass.words.assign((stage.groups.size() + 1) * kPassWidth, 0);
    for (Index f = 0; f < pass.filters; ++f) {
      const auto weight = [&](Index tap) {
        return double(pass.first.weights[tap * kPassWidth + f]);
      };
      double largest = 1e-300;
      for (std::size_t tap = 0; tap < stage.taps.size(); ++tap)
        largest = std::max(largest, std::abs(weight(tap)));
      for (std::size_t tap = 0; tap < stage.taps.size(); ++tap) {
        const Tap& own = stage.taps[tap];
        const int level = int(std::lrint(weight(tap) / largest * kMaxByteWeight));
        const Index byte = (own.source == Tap::kStepRight ? own.column : own.row) % 4;
        pass.words[groups[tap] * kPassWidth + f] |=
            std::int32_t(std::uint32_t(level & 0xff) << 8 * byte);
        pass.words[stage.groups.size() * kPassWidth + f] -= 128 * level;
      }
    }
  }
  stage.method = Stage::kWords;
}

// A word lies at the first response that reads it, so that small filters read aligned vectors.
WordRunner::WordRunner(const StagePlace& place)
    : kernels_(word_kernels()),
      stage_(place.stage),
      canvas_(place.canvas),
      input_cover_(canvas_.cover(place.input)),
      output_cover_(canvas_.cover(place.output)),
      levels_(canvas_.plane_stride),
      words_(plane(Tap::kStepRight, stage_.channels)) {
  const Rect& out = place.output;
  across_cover_ = canvas_.cover({out.y - stage_.above(), out.x, out.height + stage_.height - 1,
                                 out.width + last_word(stage_.width)});
  down_cover_ = canvas_.cover({out.y, out.x, out.height + last_word(stage_.height), out.width});
  for (const Tap& group : stage_.groups) {
    const Index row = group.row - (group.source == Tap::kStepRight ? stage_.above() : 0);
    offsets_.push_back(plane(group.source, group.channel) + row * canvas_.pitch + group.column);
  }
}

Index WordRunner::plane(Tap::Source source, Index channel) const {
  return (2 * channel + (source == Tap::kStepDown)) * canvas_.plane_stride;
}

void WordRunner::read(const float* input) {
  float largest = 1e-35f;
  for (Index c = 0; c < stage_.channels; ++c) {
    const float* run = input + c * canvas_.plane_stride + canvas_.steps_begin;
    largest = std::max(largest, kernels_.largest_step(run, canvas_.pitch, canvas_.steps_count));
  }
  for (Index c = 0; c < stage_.channels; ++c) {
    kernels_.round(input + c * canvas_.plane_stride, input_cover_.positions(), kMaxStep / largest,
                   levels_.data());
    kernels_.pack(levels_.data(), -stage_.left(), 1, across_cover_.positions(),
                  &words_[plane(Tap::kStepRight, c)]);
    kernels_.pack(levels_.data(), -stage_.left() - stage_.above() * canvas_.pitch, canvas_.pitch,
                  down_cover_.positions(), &words_[plane(Tap::kStepDown, c)]);
  }
}

void WordRunner::respond(const Pass& pass, Output output) {
  const Taps<std::int32_t> taps{words_.data(),           offsets_.data(),        pass.words.data(),
                                pass.first.slots.data(), Index(offsets_.size()), pass.filters};
  run_kernel(kernels_.words_to_maps, kernels_.words_to_bits, output, taps,
             output_cover_.positions());
}

}  // namespace sf
