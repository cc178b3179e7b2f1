#include "drivers/linear/code_features.hpp"

#include <algorithm>
#include <optional>

#include "drivers/histogram/band_counter.hpp"
#include "drivers/linear/sparse_reader.hpp"

namespace sf {
namespace {

constexpr Index kBinsPerRun = 1024;
// With fewer samples, a table is reused too little to repay going through the cells run by run.
constexpr std::size_t kFewSamples = 8;
// Beyond these limits, building the histograms is cheaper than folding the weights into tables.
constexpr Index kMaxFoldedBinsPerPixel = 256;
constexpr Index kMaxPixelsPerBin = 1;
constexpr Index kMaxFoldedPixels = Index(1) << 18;

bool is_worth_folding(const Layout& layout) {
  if (layout.levels > 0 || layout.norm != Norm::none) return false;
  const auto covered_cells = [](const Axis& axis) {
    Index cells = 0;
    for (Index b = 0; b < axis.blocks(); ++b) cells += axis.last_edge[b] - axis.first_edge[b];
    return cells;
  };
  double folded_bins = 0;
  for (const Band& band : layout.bands) {
    folded_bins += double(covered_cells(band.rows)) * covered_cells(layout.columns) * layout.bins;
  }
  const Index pixels = layout.height * layout.width;
  return pixels <= kMaxFoldedPixels && folded_bins <= kMaxFoldedBinsPerPixel * pixels &&
         pixels <= kMaxPixelsPerBin * folded_bins;
}

// Writes the tables of some cells of one band, from the weights of that band.
void fold_cells(const CellPlan& plan, Index first, Index count, Panels panels, const float* weights,
                float* tables) {
  const Index bins = plan.layout.bins, size = bins * panels.width;
  std::vector<const float*> sources;
  for (Index i = 0; i < count; ++i) {
    const CellPlan::Cell& cell = plan.cells[first + i];
    sources.clear();
    for (const Index block : cell.blocks) sources.push_back(weights + block * size);
    panels.kernels().combine(sources.data(), cell.scales.data(), sources.size(), bins, false,
                             tables + i * size);
  }
}

class RebuildingReader : public SparseReader {
 public:
  explicit RebuildingReader(const CodeFeatures& features) : features_(features) {}

  void open(Index slab, RowIndices rows, Panels panels) override {
    SparseReader::open(slab, rows, panels);
    band_ = slab % features_.plan.layout.bands.size();
    map_ = slab / features_.plan.layout.bands.size();
    starts_.assign(1, 0);
  }

 protected:
  const void* codes_of(Index i) const { return features_.codes.map(rows_[i], map_); }

  const CodeFeatures& features_;
  Index band_ = 0, map_ = 0;

 private:
  // Rows are asked for in order, once for each panel. If there are several, they are kept.
  SparseRow row(Index i) override {
    if (i + 1 < Index(starts_.size())) {
      return {columns_.data() + starts_[i], values_.data() + starts_[i],
              starts_[i + 1] - starts_[i]};
    }
    const Layout& layout = features_.plan.layout;
    if (!counter_) counter_.emplace(layout, features_.codes.wide);
    if (i + 1 < Index(rows_.size())) prefetch_start(codes_of(i + 1));
    const SparseRow built = counter_->build(codes_of(i), layout.bands[band_]);
    if (panels_.count > 1) {
      columns_.resize(starts_.back());
      values_.resize(starts_.back());
      columns_.insert(columns_.end(), built.columns, built.columns + built.size);
      values_.insert(values_.end(), built.values, built.values + built.size);
      starts_.push_back(columns_.size());
    }
    return built;
  }

  // A small map ends before the hardware prefetcher has started.
  void prefetch_start([[maybe_unused]] const void* map) const {
#if defined(__GNUC__)
    const CodeArray& codes = features_.codes;
    const Index bytes = std::min<Index>(codes.height * codes.width * codes.item_size(), 2048);
    for (Index at = 0; at < bytes; at += 64) __builtin_prefetch(static_cast<const char*>(map) + at);
#endif
  }

  std::optional<BandCounter> counter_;
  std::vector<Index> starts_;
  std::vector<std::int32_t> columns_;
  std::vector<float> values_;
};

class LookupReader : public RebuildingReader {
 public:
  using RebuildingReader::RebuildingReader;

  void open(Index slab, RowIndices rows, Panels panels) override {
    RebuildingReader::open(slab, rows, panels);
    maps_.resize(rows.size());
    for (std::size_t i = 0; i < rows.size(); ++i) maps_[i] = codes_of(i);
  }

  void score(const void* weights, float* scores) override {
    const CellPlan& plan = features_.plan;
    const auto look_up =
        panels_.kernels().score_codes[features_.weight_size == 1][features_.codes.wide];
    const std::vector<CellPlan::Run>& runs = plan.runs[band_];
    if (features_.folded && maps_.size() < kFewSamples) {
      Lookups all = lookups(runs.front());
      all.pixel_count = runs.back().first_pixel + runs.back().pixels - runs.front().first_pixel;
      return look_up(all, weights, scores);
    }
    for (const CellPlan::Run& run : runs) {
      Lookups some = lookups(run);
      if (features_.folded) {
        const Index row_bytes = panels_.width * features_.weight_size;
        some.table_bytes = run.cells * plan.layout.bins * row_bytes;
        look_up(some, static_cast<const char*>(weights) + some.first_bin * row_bytes, scores);
        continue;
      }
      tables_.resize(std::max<std::size_t>(tables_.size(), run.cells * table_size()));
      fold_cells(plan, run.first_cell, run.cells, panels_, static_cast<const float*>(weights),
                 tables_.data());
      look_up(some, tables_.data(), scores);
    }
  }

  void add(const float* coefficients, float* weights) override {
    const CellPlan& plan = features_.plan;
    const PanelKernels& kernels = panels_.kernels();
    for (const CellPlan::Run& run : plan.runs[band_]) {
      tables_.assign(run.cells * table_size(), 0.0f);
      kernels.add_codes[features_.codes.wide](lookups(run), coefficients, tables_.data());
      for (Index i = 0; i < run.cells; ++i) {
        const CellPlan::Cell& cell = plan.cells[run.first_cell + i];
        const float* table = &tables_[i * table_size()];
        for (std::size_t k = 0; k < cell.blocks.size(); ++k) {
          kernels.combine(&table, &cell.scales[k], 1, plan.layout.bins, true,
                          weights + cell.blocks[k] * table_size());
        }
      }
    }
  }

 private:
  Index table_size() const { return features_.plan.layout.bins * panels_.width; }
  Lookups lookups(const CellPlan::Run& run) const {
    const CellPlan& plan = features_.plan;
    return {maps_.data(), Index(maps_.size()), &plan.pixels[run.first_pixel], run.pixels,
            (run.first_cell - plan.band_cells[band_]) * plan.layout.bins};
  }

  std::vector<const void*> maps_;
  Buffer<float> tables_;
};

}  // namespace

CellPlan::CellPlan(const Layout& layout) : layout(layout) {
  if (!is_worth_folding(layout)) return;
  const Axis& columns = layout.columns;
  const Index cells_per_run = divide_up(kBinsPerRun, layout.bins);
  for (const Band& band : layout.bands) {
    const Index first_cell = cells.size(), count = band.rows.cells() * columns.cells();
    cells.resize(first_cell + count);
    band_cells.push_back(cells.size());
    for (Index block = 0; block < band.segments; ++block) {
      const Index row = block / columns.blocks(), column = block % columns.blocks();
      for (Index i = band.rows.first_edge[row]; i < band.rows.last_edge[row]; ++i) {
        for (Index j = columns.first_edge[column]; j < columns.last_edge[column]; ++j) {
          Cell& cell = cells[first_cell + i * columns.cells() + j];
          cell.blocks.push_back(block);
          cell.scales.push_back(layout.scale(band.first_block + block));
        }
      }
    }
    runs.emplace_back();
    for (Index first = 0; first < count; first += cells_per_run) {
      Run run{first_cell + first, std::min(cells_per_run, count - first), Index(pixels.size()), 0};
      for (Index cell = 0; cell < run.cells; ++cell) {
        const Index i = (first + cell) / columns.cells(), j = (first + cell) % columns.cells();
        for (Index y = band.rows.edges[i]; y < band.rows.edges[i + 1]; ++y) {
          for (Index x = columns.edges[j]; x < columns.edges[j + 1]; ++x) {
            pixels.push_back(
                {std::int32_t(y * layout.width + x), std::int32_t((first + cell) * layout.bins)});
          }
        }
      }
      run.pixels = pixels.size() - run.first_pixel;
      // In memory order, which the kernel's prefetching relies on.
      std::sort(pixels.begin() + run.first_pixel, pixels.end(),
                [](LookupPixel a, LookupPixel b) { return a.code_offset < b.code_offset; });
      runs.back().push_back(run);
    }
  }
}

CodeFeatures::CodeFeatures(const CellPlan& plan, const CodeArray& codes, Index table_item_size)
    : plan(plan), codes(codes), folded(table_item_size > 0) {
  if (folded) weight_size = table_item_size;
  const Layout& layout = plan.layout;
  samples = codes.count;
  for (Index map = 0; map < codes.maps; ++map) {
    for (std::size_t b = 0; b < layout.bands.size(); ++b) {
      const Index segments =
          folded ? plan.band_cells[b + 1] - plan.band_cells[b] : layout.bands[b].segments;
      slab_edges.push_back(slab_edges.back() + segments * layout.bins);
    }
  }
  cycles_per_row =
      codes.maps * (plan.folds() ? 1.5 * plan.pixels.size() : 2 * BandCounter::cycles(layout));
}

std::unique_ptr<SlabReader> CodeFeatures::reader() const {
  if (plan.folds()) return std::make_unique<LookupReader>(*this);
  return std::make_unique<RebuildingReader>(*this);
}

void fold_weights(const Team& team, const CellPlan& plan, Index maps, Panels panels,
                  const float* weights, float* tables) {
  const Layout& layout = plan.layout;
  const Index size = layout.bins * panels.width, cells = plan.cells.size();
  team.for_each(maps, double(maps) * cells * size, [&](Index map) {
    for (std::size_t b = 0; b < layout.bands.size(); ++b) {
      const Index first = plan.band_cells[b];
      fold_cells(plan, first, plan.band_cells[b + 1] - first, panels,
                 weights + (map * layout.blocks + layout.bands[b].first_block) * size,
                 tables + (map * cells + first) * size);
    }
  });
}

}  // namespace sf
