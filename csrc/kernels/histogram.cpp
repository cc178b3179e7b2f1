#include "kernels/histogram.hpp"

#include "kernels/simd.hpp"

namespace sf {
namespace {

constexpr std::int32_t kLaneNumbers[kMaxLanes] = {0, 1, 2,  3,  4,  5,  6,  7,
                                                  8, 9, 10, 11, 12, 13, 14, 15};

template <class T>
SF_INLINE Floats load_floats(const T* from) {
  float values[kLanes];
  convert<kLanes>(from, values);
  return load(values);
}

// Appends histograms to a sparse row.
struct RowWriter {
  template <class T>
  SF_INLINE void append(const T* histogram, float scale) {
    Index count = size;
    if (output.columns) {
      Ints columns = load(kLaneNumbers) + Ints(std::int32_t(segment * bins));
      for (Index bin = 0; bin < bins; bin += kLanes, columns += Ints(kLanes)) {
        count += store_nonzero(columns, load_floats(histogram + bin) * Floats(scale),
                               output.columns + count, output.values + count);
      }
      output.ends[segment] = std::int32_t(count);
    } else {
      for (Index bin = 0; bin < bins; bin += Vector<T>::size) {
        count += simd::count(load(histogram + bin) != Vector<T>(0));
      }
    }
    size = count;
    ++segment;
  }

  SparseOutput output;
  Index bins, size = 0, segment = 0;
};

template <class Code, class Counter>
SF_INLINE void count_rows(const Code* __restrict codes, Index rows, Index pitch, Index width,
                          const std::int32_t* __restrict column_base, Counter* __restrict cells) {
  Index y = 0;
  for (; y + 4 <= rows; y += 4, codes += 4 * pitch) {
    for (Index x = 0; x < width; ++x) {
      Counter* cell = cells + column_base[x];
      SF_UNROLL
      for (int row = 0; row < 4; ++row) ++cell[codes[row * pitch + x]];
    }
  }
  for (; y < rows; ++y, codes += pitch) {
    for (Index x = 0; x < width; ++x) ++cells[column_base[x] + codes[x]];
  }
}

template <class Code, class Counter>
Index count_blocks(const CountPlan& shared_plan, const void* codes, void* scratch,
                   SparseOutput output) {
  using Counts = Vector<Counter>;
  const CountPlan plan = shared_plan;  // a copy cannot alias the counters
  const AxisView &rows = plan.rows, &columns = plan.columns;
  const Index counters = plan.counters, row_size = columns.edge_count * counters;
  const Index used = greater<Index>(plan.bins, Counts::size);
  Counter* cells = static_cast<Counter*>(scratch);  // each column of cells, from the top down
  Counter* integrals = cells + row_size;
  Counter* block = integrals + plan.ring * row_size;
  // Plain counts are pooled as they are, and scaled ones as floats.
  Counter* pooled = block + counters;
  float* pooled_scaled = reinterpret_cast<float*>(pooled);
  std::memset(cells, 0, 2 * row_size * sizeof(Counter));
  std::memset(pooled, 0, plan.pool_count * counters * (plan.scales ? 4 : sizeof(Counter)));

  RowWriter writer{output, plan.bins};
  Index block_row = 0;
  for (Index edge = 1; edge < rows.edge_count; ++edge) {
    count_rows(static_cast<const Code*>(codes) + rows.edges[edge - 1] * plan.pitch,
               rows.edges[edge] - rows.edges[edge - 1], plan.pitch,
               columns.edges[columns.edge_count - 1], plan.column_base, cells);
    Counter* bottom = integrals + edge % plan.ring * row_size;
    for (Index bin = 0; bin < used; bin += Counts::size) {
      Counts sum(0);
      for (Index at = bin; at < row_size; at += counters) {
        store(bottom + at, sum);
        sum += load(cells + at);
      }
    }
    if (rows.last_edge[block_row] != edge) continue;

    const Counter* top = integrals + rows.first_edge[block_row] % plan.ring * row_size;
    for (Index column = 0; column < columns.blocks; ++column) {
      const Index index = block_row * columns.blocks + column;
      const Index left = columns.first_edge[column] * counters;
      const Index right = columns.last_edge[column] * counters;
      const float scale = plan.scales ? plan.scales[index] : 1.0f;
      for (Index bin = 0; bin < used; bin += Counts::size) {
        store(block + bin, (load(bottom + right + bin) - load(bottom + left + bin)) -
                               (load(top + right + bin) - load(top + left + bin)));
      }
      if (plan.levels == 0) writer.append(block, scale);
      for (Index level = 0; level < plan.levels; ++level) {
        const Index pool = plan.pools[index * plan.levels + level] * counters;
        if (plan.scales) {
          for (Index bin = 0; bin < plan.bins; bin += kLanes) {
            float* best = pooled_scaled + pool + bin;
            store(best, simd::max(load(best), load_floats(block + bin) * Floats(scale)));
          }
        } else {
          for (Index bin = 0; bin < used; bin += Counts::size) {
            store(pooled + pool + bin, simd::max(load(pooled + pool + bin), load(block + bin)));
          }
        }
      }
    }
    ++block_row;
  }
  for (Index pool = 0; pool < plan.pool_count; ++pool) {
    plan.scales ? writer.append(pooled_scaled + pool * counters, 1.0f)
                : writer.append(pooled + pool * counters, 1.0f);
  }
  return writer.size;
}

template <bool kRoots>
void normalize(float* values, const std::int32_t* ends, Index segments) {
  const Floats lanes = simd::to_float(load(kLaneNumbers));
  for (Index segment = 0, begin = 0; segment < segments; begin = ends[segment++]) {
    const Index end = ends[segment];
    const auto inside = [&](Index at) { return lanes < Floats(float(end - at)); };
    Floats sum(0.0f);
    for (Index at = begin; at < end; at += kLanes) {
      const Floats entries = simd::select(inside(at), load(values + at), Floats(0.0f));
      sum += kRoots ? entries : entries * entries;
    }
    const Floats total(simd::reduce_add(sum));
    const Floats factor = Floats(1.0f) / (kRoots ? total : simd::sqrt(total));
    for (Index at = begin; at < end; at += kLanes) {
      const Floats entries = load(values + at), scaled = entries * factor;
      store(values + at, simd::select(inside(at), kRoots ? simd::sqrt(scaled) : scaled, entries));
    }
  }
}

using std::uint16_t, std::uint32_t, std::uint8_t;

}  // namespace

SF_DEFINE_KERNELS(HistogramKernels,
                  {{count_blocks<uint8_t, uint8_t>, count_blocks<uint8_t, uint16_t>,
                    count_blocks<uint8_t, uint32_t>},
                   {count_blocks<uint16_t, uint8_t>, count_blocks<uint16_t, uint16_t>,
                    count_blocks<uint16_t, uint32_t>}},
                  normalize<false>, normalize<true>)

}  // namespace sf
