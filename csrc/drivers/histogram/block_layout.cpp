#include "drivers/histogram/block_layout.hpp"

#include <algorithm>
#include <stdexcept>

#include "drivers/runtime/buffer.hpp"

namespace sf {
namespace {

constexpr Index kBandPixels = 16384;
constexpr Index kMaxBandWidth = (Index(1) << 31) - 1;

void require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

const Spans& checked(const Spans& spans, Index size) {
  require(
      !spans.empty() && spans[0].first == 0 && spans[0].second > 0 && spans.back().second <= size,
      "blocks must lie in the map");
  for (std::size_t i = 1; i < spans.size(); ++i) {
    require(spans[i].first > spans[i - 1].first && spans[i].second > spans[i - 1].second &&
                spans[i].first <= spans[i - 1].second,
            "blocks must ascend without gaps");
  }
  return spans;
}

}  // namespace

Axis::Axis(Spans blocks) : spans(std::move(blocks)) {
  for (const auto& [start, end] : spans) edges.insert(edges.end(), {start, end});
  std::sort(edges.begin(), edges.end());
  edges.erase(std::unique(edges.begin(), edges.end()), edges.end());
  const auto edge_at = [&](std::int32_t pixel) {
    return std::int32_t(std::lower_bound(edges.begin(), edges.end(), pixel) - edges.begin());
  };
  for (const auto& [start, end] : spans) {
    first_edge.push_back(edge_at(start));
    last_edge.push_back(edge_at(end));
  }
}

Layout::Layout(Index height, Index width, int bits, const Spans& rows, const Spans& column_spans,
               bool averaged, std::vector<std::int32_t> block_pools, Index pool_count, Norm norm)
    : height(height),
      width(width),
      bins(Index(1) << std::clamp(bits, 1, 16)),
      blocks(checked(rows, height).size() * checked(column_spans, width).size()),
      columns(column_spans),
      pools(std::move(block_pools)),
      levels(pools.size() / blocks),
      pool_count(pool_count),
      norm(norm) {
  require(bits >= 1 && bits <= 16, "codes must have 1 to 16 bits");
  require(Index(pools.size()) == levels * blocks && pool_count >= 0 &&
              (levels > 0) == (pool_count > 0) &&
              std::all_of(pools.begin(), pools.end(),
                          [&](std::int32_t pool) { return pool >= 0 && pool < pool_count; }),
          "each block must have one pyramid cell a level");

  const Index row_count = rows.size();
  for (Index first = 0, last; first < row_count; first = last) {
    // Neighbouring bands both count the rows that their blocks share, so a band is several blocks
    // tall where blocks overlap.
    const bool overlaps = first + 1 < row_count && rows[first + 1].first < rows[first].second;
    const Index tall =
        std::max<Index>(divide_up(kBandPixels, width),
                        overlaps ? 4 * Index(rows[first].second - rows[first].first) : 0);
    last = first + 1;
    while (last < row_count && (levels > 0 || rows[last].second - rows[first].first <= tall))
      ++last;

    Band band{Axis(Spans(rows.begin() + first, rows.begin() + last)), first * columns.blocks(),
              levels > 0 ? pool_count : (last - first) * columns.blocks(), 0};
    require(band.segments <= kMaxBandWidth / bins,
            "A row of blocks has over 2^31 bins. Use larger blocks, less overlap or fewer bits.");
    for (Index row = 0; row < band.rows.blocks(); ++row) {
      for (Index column = 0; column < columns.blocks(); ++column) {
        const Index area = band.rows.length(row) * columns.length(column);
        max_block_area = std::max(max_block_area, area);
        band.max_entries += std::min(area, bins) * std::max<Index>(levels, 1);
        if (averaged) scales.push_back(float(1.0 / area));
      }
    }
    band.max_entries = std::min(band.max_entries, band.segments * bins);
    bands.push_back(std::move(band));
  }
  require(max_block_area < Index(1) << 31, "A block has over 2^31 pixels. Use smaller blocks.");
}

}  // namespace sf
