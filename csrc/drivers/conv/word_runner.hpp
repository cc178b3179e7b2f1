// Runs a stage in 8-bit integers. Each tile of each map is quantised with its own scale, and so is
// each filter. Positive scales do not change the signs that the network hashes.
#pragma once

#include "drivers/conv/canvas.hpp"
#include "kernels/words.hpp"

namespace sf {

// Rewrites a stage for this method, if its filters are large enough and weigh only steps.
void use_words(Stage& stage);

class WordRunner : public StageRunner {
 public:
  explicit WordRunner(const StagePlace& place);
  void read(const float* input) override;
  void respond(const Pass& pass, Output output) override;

 private:
  Index plane(Tap::Source source, Index channel) const;

  const WordKernels& kernels_;
  const Stage& stage_;
  const Canvas& canvas_;
  Cover input_cover_, across_cover_, down_cover_, output_cover_;
  std::vector<Index> offsets_;
  Buffer<std::int32_t> levels_, words_;
};

}  // namespace sf
