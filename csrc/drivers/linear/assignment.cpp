#include "drivers/linear/assignment.hpp"

#include <algorithm>
#include <cmath>

#include "drivers/runtime/scratch.hpp"
#include "kernels/coding.hpp"

namespace sf {

void assign_rows(const Team& team, const Affine& atoms, const float* rows, Index count,
                 bool by_magnitude, Index* chosen, float* values) {
  constexpr Index kRowsPerTask = 48;
  const auto argmin = kernels<CodingKernels>().argmin;
  const Index size = atoms.inputs(), outputs = atoms.outputs();
  const Index pitch = (divide_up(outputs, kMaxLanes) | 1) * kMaxLanes;
  team.run(divide_up(count, kRowsPerTask), count * outputs * (size / 28.0 + 0.2), [&] {
    return [&, scratch = UnclearedBuffer<float>((kRowsPerTask + 1) * pitch)](Index task) mutable {
      const Index first = task * kRowsPerTask, own = std::min(kRowsPerTask, count - first);
      float *responses = scratch.data(), *keys = responses + kRowsPerTask * pitch;
      atoms.apply(rows + first * size, own, size, responses, pitch);
      for (Index row = first; row < first + own; ++row, responses += pitch) {
        if (by_magnitude) {
          std::transform(responses, responses + outputs, keys,
                         [](float x) { return -std::abs(x); });
        }
        chosen[row] = argmin(by_magnitude ? keys : responses, outputs);
        values[row] = responses[chosen[row]];
      }
    };
  });
}

}  // namespace sf
