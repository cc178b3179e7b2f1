// Runs a stage by the direct method, one multiply-add per tap. Its inputs are steps: the
// differences between neighbouring pixels.
#pragma once

#include "drivers/conv/canvas.hpp"

namespace sf {

class TapRunner : public StageRunner {
 public:
  explicit TapRunner(const StagePlace& place);
  void read(const float* input) override;
  void respond(const Pass& pass, Output output) override;

 private:
  void subtract(const float* to, const float* from, Index difference);
  Taps<float> taps(const FilterGroup& group, const std::vector<Index>& offsets) const;
  // Where a channel's plane for some kind of tap starts.
  Index plane(Tap::Source source, Index channel) const;

  const Stage& stage_;
  const Canvas& canvas_;
  Cover output_cover_;
  std::vector<Index> offsets_;  // of the taps, in the planes
  Buffer<float> planes_;
  const ConvolutionKernels& kernels_ = kernels<ConvolutionKernels>();
  // For separable filters.
  Index row_factors_;
  Cover row_factor_cover_;
  std::vector<Index> column_offsets_;
};

}  // namespace sf
