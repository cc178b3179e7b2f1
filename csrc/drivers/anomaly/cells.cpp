#include "drivers/anomaly/cells.hpp"

#include <algorithm>

#include "drivers/runtime/scratch.hpp"
#include "kernels/coding.hpp"

namespace sf {
namespace {

constexpr Index kRowsPerTask = 16, kCellsPerTask = 1024;

// Writes a row's values cell by cell, with the first and the last cell repeated.
void fill_row(const CellMaps& maps, Index y, float floor, float* row) {
  const Index depth = kEdgeMaps + maps.channels, columns = maps.columns;
  kernels<EdgeKernels>().normalize(maps.edges + y * columns * kEdgeMaps, columns, floor,
                                   row + depth, depth);
  for (Index channel = 0; channel < maps.channels; ++channel) {
    const float* colors = maps.colors + (channel * maps.rows + y) * columns;
    for (Index x = 0; x < columns; ++x) row[(x + 1) * depth + kEdgeMaps + channel] = colors[x];
  }
  std::copy_n(row + depth, depth, row);
  std::copy_n(row + columns * depth, depth, row + (columns + 1) * depth);
}

}  // namespace

void describe_cells(const Team& team, const CellMaps& maps, float floor, const Affine& projection,
                    float* descriptors) {
  const Index depth = kEdgeMaps + maps.channels, row_size = (maps.columns + 2) * depth;
  const Index outputs = projection.outputs(), pitch = round_up(outputs, kMaxLanes);
  std::vector<Index> offsets;
  for (Index start :
       {depth, row_size, row_size + depth, row_size + 2 * depth, 2 * row_size + depth}) {
    for (Index i = 0; i < depth; ++i) offsets.push_back(start + i);
  }
  const double cycles = maps.rows * maps.columns * projection.inputs() * (outputs / 16.0);
  team.run(divide_up(maps.rows, kRowsPerTask), cycles, [&] {
    return [&, band = UnclearedBuffer<float>((kRowsPerTask + 2) * row_size),
            line = UnclearedBuffer<float>(maps.columns * pitch)](Index task) mutable {
      const Index first = task * kRowsPerTask, count = std::min(kRowsPerTask, maps.rows - first);
      for (Index i = 0; i < count + 2; ++i) {
        fill_row(maps, std::clamp<Index>(first + i - 1, 0, maps.rows - 1), floor,
                 &band[i * row_size]);
        if (i < 2) continue;
        float* results = descriptors + (first + i - 2) * maps.columns * outputs;
        projection.apply(&band[(i - 2) * row_size], maps.columns, depth,
                         pitch == outputs ? results : line.data(), pitch, offsets.data());
        for (Index x = 0; pitch != outputs && x < maps.columns; ++x) {
          std::copy_n(&line[x * pitch], outputs, results + x * outputs);
        }
      }
    };
  });
}

void gaussian_distances(const Team& team, const float* descriptors, Index count,
                        const Index* places, const float* means, const Index* regions,
                        const float* whiteners, float* distances) {
  const auto weigh_rows = kernels<EdgeKernels>().pool;
  const auto squared_norm = kernels<CodingKernels>().squared_norm;
  team.for_each(divide_up(count, kCellsPerTask), 200.0 * count, [&](Index task) {
    for (Index i = task * kCellsPerTask; i < std::min(count, (task + 1) * kCellsPerTask); ++i) {
      float residual[kEdgeMaps], whitened[kEdgeMaps];
      for (Index k = 0; k < kEdgeMaps; ++k) {
        residual[k] = descriptors[i * kEdgeMaps + k] - means[places[i] * kEdgeMaps + k];
      }
      weigh_rows(whiteners + regions[places[i]] * kEdgeMaps * kEdgeMaps, residual, kEdgeMaps,
                 kEdgeMaps, 1, 0, whitened);
      distances[i] = squared_norm(whitened, kEdgeMaps);
    }
  });
}

}  // namespace sf
