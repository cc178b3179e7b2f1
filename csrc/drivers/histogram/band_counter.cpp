#include "drivers/histogram/band_counter.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "drivers/runtime/dispatch.hpp"

namespace sf {
namespace {

// With more bins than this for each of a block's pixels, scanning the bins costs more than it
// saves.
constexpr Index kMaxBinsPerPixel = 32;
constexpr Index kMaxScratchBytes = Index(1) << 27;

}  // namespace

double BandCounter::cycles(const Layout& layout) {
  const Index scanned = std::min(layout.bins, kMaxBinsPerPixel * layout.max_block_area);
  return 1.5 * layout.height * layout.width + layout.blocks * (scanned / 4.0 + 10);
}

BandCounter::BandCounter(const Layout& layout, bool wide_codes)
    : layout_(layout),
      kernels_(kernels<HistogramKernels>()),
      wide_codes_(wide_codes),
      counter_size_log2_((layout.max_block_area > 0xff) + (layout.max_block_area > 0xffff)),
      counters_(std::max(layout.bins, kMaxLanes * 4 >> counter_size_log2_)) {
  Index entries = 0, segments = 0;
  for (const Band& band : layout.bands) {
    entries = std::max(entries, band.max_entries);
    segments = std::max(segments, band.segments);
    for (Index row = 0; row < band.rows.blocks(); ++row) {
      ring_ = std::max<Index>(ring_, band.rows.last_edge[row] - band.rows.first_edge[row] + 1);
    }
  }
  ring_ = std::bit_ceil(std::size_t(ring_));
  columns_.resize(entries + kMaxLanes);
  values_.resize(entries + kMaxLanes);
  ends_.resize(segments);

  const Axis& columns = layout.columns;
  const Index histograms = (ring_ + 1) * Index(columns.edges.size()) + 1;
  const Index bytes = ((histograms << counter_size_log2_) + 4 * layout.pool_count) * counters_;
  if (layout.bins <= kMaxBinsPerPixel * layout.max_block_area && bytes <= kMaxScratchBytes) {
    scratch_.resize(bytes);
    for (Index cell = 0; cell < columns.cells(); ++cell) {
      column_base_.resize(columns.edges[cell + 1], std::int32_t(cell * counters_));
    }
    return;
  }
  pool_blocks_.resize(layout.pool_count);
  for (std::size_t i = 0; i < layout.pools.size(); ++i) {
    pool_blocks_[layout.pools[i]].push_back(std::int32_t(i / layout.levels));
  }
  tally_.resize(layout.bins);
  best_.resize(layout.levels > 0 ? layout.bins : 0);
  seen_bins_.resize(divide_up(layout.bins, 64));
  seen_words_.resize(divide_up(layout.bins, 64 * 64));
}

Index BandCounter::count_entries(const void* codes, const Band& band) {
  return count(codes, band, {});
}

SparseRow BandCounter::build(const void* codes, const Band& band) {
  return {columns_.data(), values_.data(), build(codes, band, 0, columns_.data(), values_.data())};
}

Index BandCounter::build(const void* codes, const Band& band, std::int32_t first_column,
                         std::int32_t* columns, float* values) {
  const Index size = count(codes, band, {columns, values, first_column, ends_.data()});
  if (layout_.norm == Norm::tied_rank) {
    for (Index segment = 0, begin = 0; segment < band.segments; begin = ends_[segment++]) {
      rank(values + begin, ends_[segment] - begin);
    }
  }
  if (layout_.norm != Norm::none) {
    const auto normalize = layout_.norm == Norm::l2 ? kernels_.normalize : kernels_.normalize_roots;
    normalize(values, ends_.data(), band.segments);
  }
  return size;
}

Index BandCounter::count(const void* codes, const Band& band, SparseOutput output) {
  if (scratch_.empty()) {
    if (!output.columns) output = {columns_.data(), values_.data(), 0, ends_.data()};
    return wide_codes_ ? count_directly(static_cast<const std::uint16_t*>(codes), band, output)
                       : count_directly(static_cast<const std::uint8_t*>(codes), band, output);
  }
  const CountPlan plan{band.rows.view(),
                       layout_.columns.view(),
                       layout_.width,
                       layout_.bins,
                       counters_,
                       ring_,
                       column_base_.data(),
                       layout_.scales.empty() ? nullptr : &layout_.scales[band.first_block],
                       layout_.pools.data(),
                       layout_.levels,
                       layout_.pool_count};
  return kernels_.count_blocks[wide_codes_][counter_size_log2_](plan, codes, scratch_.data(),
                                                                output);
}

// Two levels of bitmap say which bins are in use, so the cost follows the pixels, not the bins.
template <class Code>
Index BandCounter::count_directly(const Code* codes, const Band& band, SparseOutput output) {
  const auto for_each_code = [&](Index block, auto visit) {
    const auto [top, bottom] = band.rows.spans[block / layout_.columns.blocks()];
    const auto [left, right] = layout_.columns.spans[block % layout_.columns.blocks()];
    for (Index y = top; y < bottom; ++y) {
      for (Index x = left; x < right; ++x) visit(codes[y * layout_.width + x]);
    }
  };
  const auto tally = [&](Code code) {
    ++tally_[code];
    seen_bins_[code >> 6] |= std::uint64_t(1) << (code & 63);
    seen_words_[code >> 12] |= std::uint64_t(1) << (code >> 6 & 63);
  };
  const auto drain_bits = [](std::uint64_t& word, Index first, auto visit) {
    for (auto bits = std::exchange(word, 0); bits; bits &= bits - 1) {
      visit(first + std::countr_zero(bits));
    }
  };

  Index size = 0;
  for (Index segment = 0; segment < band.segments; ++segment) {
    const bool pools = layout_.levels > 0;
    if (pools) {
      for (const Index block : pool_blocks_[segment]) {
        for_each_code(block, tally);
        for_each_code(block, [&](Code code) {
          best_[code] =
              std::max(best_[code], std::exchange(tally_[code], 0) * layout_.scale(block));
        });
      }
    } else {
      for_each_code(segment, tally);
    }
    const float scale = pools ? 1.0f : layout_.scale(band.first_block + segment);
    for (std::size_t group = 0; group < seen_words_.size(); ++group) {
      drain_bits(seen_words_[group], group * 64, [&](Index word) {
        drain_bits(seen_bins_[word], word * 64, [&](Index bin) {
          output.columns[size] = output.first_column + std::int32_t(segment * layout_.bins + bin);
          output.values[size++] =
              pools ? std::exchange(best_[bin], 0.0f) : std::exchange(tally_[bin], 0) * scale;
        });
      });
    }
    output.ends[segment] = std::int32_t(size);
  }
  return size;
}

// Replaces values by their ranks, counted from 1. Equal values share the mean of theirs.
void BandCounter::rank(float* values, Index size) {
  if (size == 0) return;
  const float largest = *std::max_element(values, values + size);
  if (layout_.scales.empty() && largest <= 8 * size + 64) {
    ranks_.assign(Index(largest) + 1, 0.0f);
    for (Index i = 0; i < size; ++i) ++ranks_[Index(values[i])];
    float below = 0;
    for (float& entry : ranks_) {
      const float ties = entry;
      entry = below + (ties + 1) / 2;
      below += ties;
    }
    for (Index i = 0; i < size; ++i) values[i] = ranks_[Index(values[i])];
    return;
  }
  ranks_.assign(values, values + size);
  std::sort(ranks_.begin(), ranks_.end());
  for (Index i = 0; i < size; ++i) {
    const auto [first, last] = std::equal_range(ranks_.begin(), ranks_.end(), values[i]);
    values[i] = float((first - ranks_.begin()) + (last - ranks_.begin()) + 1) / 2;
  }
}

}  // namespace sf
