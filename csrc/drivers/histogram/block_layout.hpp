// Where the blocks of a map lie and how their histograms become features. A large map is cut into
// bands of block rows, which bounds the scratch memory and lets threads share one image.
#pragma once

#include <vector>

#include "kernels/histogram.hpp"

namespace sf {

enum class Norm { none, l2, hellinger, tied_rank };

// Blocks [start, end) along an axis. Both ascend strictly, and no pixel between them is left out.
using Spans = std::vector<std::pair<std::int32_t, std::int32_t>>;

struct Axis {
  explicit Axis(Spans spans);
  Index blocks() const { return spans.size(); }
  Index cells() const { return edges.size() - 1; }
  Index length(Index block) const { return spans[block].second - spans[block].first; }
  AxisView view() const {
    return {edges.data(), first_edge.data(), last_edge.data(), Index(edges.size()), blocks()};
  }

  Spans spans;
  std::vector<std::int32_t> edges, first_edge, last_edge;
};

struct Band {
  Axis rows;
  Index first_block;  // in the map, counted row by row
  Index segments;     // its blocks, or the cells of the pyramid
  Index max_entries;
};

struct Layout {
  // `pools` is [block][level], and empty without a pyramid. Throws if the arguments do not agree.
  Layout(Index height, Index width, int bits, const Spans& rows, const Spans& columns,
         bool averaged, std::vector<std::int32_t> pools, Index pool_count, Norm norm);

  Index map_width() const { return (pool_count ? pool_count : blocks) * bins; }
  float scale(Index block) const { return scales.empty() ? 1.0f : scales[block]; }

  Index height, width, bins, blocks, max_block_area = 0;
  Axis columns;
  std::vector<Band> bands;
  std::vector<float> scales;  // one over each block's area, or empty for plain counts
  std::vector<std::int32_t> pools;
  Index levels, pool_count;
  Norm norm;
};

}  // namespace sf
