// Block histograms as features, straight from the codes. A slab is one band of one map.
//
// A linear score over block counts is a sum of one table look-up per pixel: blocks are unions of
// cells, so their weights fold into one table per cell. Pooled or normalised histograms do not
// fold, and are rebuilt whenever they are read; so are those whose tables would outweigh the
// pixels.
#pragma once

#include "drivers/histogram/block_layout.hpp"
#include "drivers/histogram/code_array.hpp"
#include "drivers/linear/features.hpp"

namespace sf {

// The cells of a layout, for look-ups.
class CellPlan {
 public:
  explicit CellPlan(const Layout& layout);

  // A run of cells whose tables stay in the cache together.
  struct Run {
    Index first_cell, cells, first_pixel, pixels;
  };
  // The blocks that hold a cell, counted from its band's first.
  struct Cell {
    std::vector<Index> blocks;
    std::vector<float> scales;
  };

  bool folds() const { return !cells.empty(); }

  const Layout& layout;
  std::vector<Cell> cells;
  std::vector<LookupPixel> pixels;     // run after run; tables count from the run's first
  std::vector<std::vector<Run>> runs;  // of each band
  std::vector<Index> band_cells{0};    // where each band's cells start
};

class CodeFeatures : public Features {
 public:
  // With a `table_item_size`, the columns are those of the cells' tables, as `fold_weights` makes
  // them: 4 for floats, or 1 if they were then rounded to int8.
  CodeFeatures(const CellPlan& plan, const CodeArray& codes, Index table_item_size);
  std::unique_ptr<SlabReader> reader() const override;

  const CellPlan& plan;
  const CodeArray codes;
  const bool folded;
};

// Turns [map][block][bin][class] into [map][cell][bin][class]. A map may be one of any panel.
void fold_weights(const Team& team, const CellPlan& plan, Index maps, Panels panels,
                  const float* weights, float* tables);

}  // namespace sf
