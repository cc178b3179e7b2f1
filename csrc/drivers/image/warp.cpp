#include "drivers/image/warp.hpp"

#include <algorithm>

namespace sf {
namespace {

// The two pixels around a point of an axis, and the weight of the second.
struct Neighbors {
  Index first, second;
  float weight;

  Neighbors(double point, Index length) {
    // In this order, NaN becomes 0.
    const double index = std::min(std::max(0.0, point - 0.5), length - 1.0);
    first = Index(index);
    second = std::min(first + 1, length - 1);
    weight = float(index - first);
  }
  float blend(float a, float b) const { return a + weight * (b - a); }
};

}  // namespace

void warp(const Team& team, Planes<const float> from, const double* matrix, Planes<float> to) {
  team.for_each(to.height, (15.0 + 8 * to.count) * to.height * to.width, [&](Index y) {
    const double top = matrix[0] * (y + 0.5) + matrix[2], left = matrix[3] * (y + 0.5) + matrix[5];
    for (Index x = 0; x < to.width; ++x) {
      const Neighbors rows(top + matrix[1] * (x + 0.5), from.height);
      const Neighbors columns(left + matrix[4] * (x + 0.5), from.width);
      for (Index plane = 0; plane < to.count; ++plane) {
        const auto along = [&](Index row) {
          const float* pixels = from.data + (plane * from.height + row) * from.width;
          return columns.blend(pixels[columns.first], pixels[columns.second]);
        };
        to.data[(plane * to.height + y) * to.width + x] =
            rows.blend(along(rows.first), along(rows.second));
      }
    }
  });
}

}  // namespace sf
