// Runs a stage by Winograd's method, which takes two multiplications for up to five rows of taps.
// A taller filter is cut into bands that start a strip apart, so that they share its transforms.
#pragma once

#include "drivers/conv/canvas.hpp"
#include "kernels/strips.hpp"

namespace sf {

// Rewrites a stage for this method, if that suits its filters and is faster on images of that size.
void use_strips_if_faster(Stage& stage, Index height, Index width);

// No vector of a row may reach the next row of the canvas.
class StripRunner : public StageRunner {
 public:
  explicit StripRunner(const StagePlace& place);
  void read(const float* input) override;
  void respond(const Pass& pass, Output output) override;

 private:
  Index transformed(Tap::Source source, Index channel) const;

  const StripKernels& kernels_ = kernels<StripKernels>();
  const Stage& stage_;
  const Canvas& canvas_;
  Rect output_;
  Index strips_, point_stride_;  // of the transformed planes
  Cover output_cover_, starts_;
  std::vector<PixelPair> steps_;
  std::vector<std::int32_t> destinations_;
  std::vector<Index> point_offsets_;
  Buffer<float> points_;
  Buffer<std::uint32_t> mask_scratch_;
  const std::uint32_t* mask_ = nullptr;
};

}  // namespace sf
