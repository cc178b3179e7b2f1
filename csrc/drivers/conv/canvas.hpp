// The planes that one tile is worked on in, and what a stage needs to know of them.
#pragma once

#include <memory>
#include <variant>

#include "drivers/conv/stage.hpp"
#include "drivers/image/images.hpp"

namespace sf {

// Where the vectors that cover a region start.
struct Cover {
  std::vector<std::int32_t> starts;

  void finish() { starts.insert(starts.end(), kSparePositions, std::int32_t(starts.back())); }
  Positions positions() const { return {starts.data(), Index(starts.size()) - kSparePositions}; }
};

// Planes are flattened, and zero outside the canvas. The gap after a row pads both it and the next.
struct Canvas {
  Index lanes, pitch, origin, plane_stride;
  // The run of a plane outside which its steps are zero.
  Index steps_begin, steps_count;
  Buffer<std::uint32_t> inside;  // all ones on the canvas

  Index at(Index y, Index x) const { return origin + y * pitch + x; }
  Cover cover(Rect region) const;
};

// Runs one stage on one region of a canvas, by one method, in scratch memory of its own.
class StageRunner {
 public:
  using Output = std::variant<MapOutput, BitOutput>;

  virtual ~StageRunner() = default;
  // Takes in the planes of one map. They must outlast the calls to `respond`.
  virtual void read(const float* input) = 0;
  virtual void respond(const Pass& pass, Output output) = 0;
};

// `input` is the region that the stage reads, and `output` the one that it must fill.
struct StagePlace {
  const Stage& stage;
  const Canvas& canvas;
  Rect input, output;
};

// Calls whichever of two kernels takes that kind of output.
template <class ToMaps, class ToBits, class... Arguments>
void run_kernel(ToMaps to_maps, ToBits to_bits, StageRunner::Output output,
                const Arguments&... arguments) {
  if (const auto* maps = std::get_if<MapOutput>(&output)) return to_maps(arguments..., *maps);
  to_bits(arguments..., std::get<BitOutput>(output));
}

}  // namespace sf
