// Block histograms of one map of codes, as a sparse row.
//
// The blocks' edges cut the map into cells. Each pixel is counted once, into an integral histogram
// over the cells, and a block is four corners of that, whatever the overlap. The counters wrap
// around, which does no harm while they can hold the area of one block.
#pragma once

#include "kernels/isa.hpp"

namespace sf {

// The blocks along one axis.
struct AxisView {
  const std::int32_t* edges;       // in pixels, ascending
  const std::int32_t* first_edge;  // of each block
  const std::int32_t* last_edge;
  Index edge_count, blocks;
};

struct CountPlan {
  AxisView rows, columns;
  Index pitch, bins;
  Index counters;                   // per histogram: the bins, padded to whole vectors
  Index ring;                       // rows of the integral histogram that are kept: a power of two
  const std::int32_t* column_base;  // for each pixel column, where its cell's counters start
  const float* scales;              // one per block, or null for plain counts
  const std::int32_t* pools;        // [block][level]: the pyramid cells that a block is pooled into
  Index levels, pool_count;
};

// Entries are written in order of column. Each array needs kMaxLanes entries to spare.
struct SparseOutput {
  std::int32_t* columns;  // null to count the entries only
  float* values;
  std::int32_t first_column;
  std::int32_t* ends;  // the number of entries up to the end of each block or pyramid cell
};

struct HistogramKernels {
  // Indexed by log2 of the size of a code, then of a counter. Returns the number of entries.
  // `scratch` holds ((ring + 1) * columns.edge_count + 1) * counters counters, and then
  // pool_count * counters floats.
  Index (*count_blocks[2][3])(const CountPlan& plan, const void* codes, void* scratch,
                              SparseOutput output);
  // Each scales the entries between one end and the next to unit L2 norm; the second takes their
  // square roots first.
  void (*normalize)(float* values, const std::int32_t* ends, Index segments);
  void (*normalize_roots)(float* values, const std::int32_t* ends, Index segments);
};
SF_DECLARE_KERNELS(HistogramKernels);

}  // namespace sf
