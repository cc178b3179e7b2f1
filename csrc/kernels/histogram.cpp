#include "kernels/histogram.hpp"

#include "kernels/simd.hpp"

namespace sf {
namespace {

constexpr std::int32_t kLaneNumbers[kMaxLanes] = {0, 1, 2,  3,  4,  5,  6,  7,
                                                  8, 9, 10, 11, 12, 13, 14, 15};

template <class To, class From>
SF_INLINE Vector<To> load_as(const From* from) {
  To values[kLanes];
  convert<kLanes>(from, values);
  return load(values);
}

// Calls `body(bin)` for each vector of a histogram, unrolled kRun times.
template <class T, int kRun, class Body>
SF_INLINE void for_each_vector(Index bins, Body body) {
  Index first = 0;
  do {
    SF_UNROLL
    for (int k = 0; k < kRun; ++k) body(first + k * Index(Vector<T>::size));
  } while ((first += kRun * Vector<T>::size) < bins);
}

// Appends histograms to a sparse row.
template <int kRun>
struct RowWriter {
  template <class T>
  SF_INLINE void append(const T* histogram, float scale) {
    Index count = size;
    std::int32_t* const to_columns = output.columns;
    float* const to_values = output.values;
    Ints columns = load(kLaneNumbers) + Ints(std::int32_t(segment * bins));
    if (!to_columns) {
      for_each_vector<T, kRun>(
          bins, [&](Index bin) { count += simd::count(load(histogram + bin) != Vector<T>(0)); });
    } else if (sizeof(T) == 1 && packs) {
      // The output is often a new matrix in main memory. A block fills about this much of it.
      prefetch_ahead(to_columns + count, 256, 2048);
      prefetch_ahead(to_values + count, 256, 0);
      columns = columns << 8;
      for_each_vector<float, 4 * kRun>(bins, [&](Index bin) {
        const Ints counts = load_as<std::int32_t>(histogram + bin);
        count += store_where(counts, columns | counts, to_columns + count);
        columns += Ints(kLanes << 8);
      });
    } else {
      columns += Ints(output.first_column);
      for_each_vector<float, kRun>(bins, [&](Index bin) {
        const Ints values =
            simd::bitwise_cast<std::int32_t>(load_as<float>(histogram + bin) * Floats(scale));
        store_where(values, columns, to_columns + count);
        count += store_where(values, values, to_values + count);
        columns += Ints(kLanes);
      });
    }
    if (to_columns) output.ends[segment] = std::int32_t(count);
    size = count;
    ++segment;
  }

  SF_INLINE Index finish() {
    for (Index at = 0; packs && output.columns && at < size; at += kLanes) {
      const Ints packed = load(output.columns + at);
      store(output.values + at, simd::to_float(packed & Ints(0xff)));
      store(output.columns + at, (packed >> 8) + Ints(output.first_column));
    }
    return size;
  }

  SparseOutput output;
  Index bins;
  // Most bins are empty, so a column and its count are packed into one number and compressed
  // together.
  bool packs;
  Index size = 0, segment = 0;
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

template <class Code, class Counter, int kRun>
Index count_in_runs(const CountPlan& shared_plan, const void* codes, void* scratch,
                    SparseOutput output) {
  using Counts = Vector<Counter>;
  const CountPlan plan = shared_plan;  // a copy cannot alias the counters
  const AxisView &rows = plan.rows, &columns = plan.columns;
  const Index counters = plan.counters, row_size = columns.edge_count * counters;
  const auto for_each_bin = [&](auto body) SF_INLINE_LAMBDA {
    for_each_vector<Counter, kRun>(plan.bins, body);
  };
  Counter* cells = static_cast<Counter*>(scratch);  // each column of cells, from the top down
  Counter* integrals = cells + row_size;
  Counter* block = integrals + plan.ring * row_size;
  // Plain counts are pooled as they are, and scaled ones as floats.
  Counter* pooled = block + counters;
  float* pooled_scaled = reinterpret_cast<float*>(pooled);
  std::memset(cells, 0, 2 * row_size * sizeof(Counter));
  std::memset(pooled, 0, plan.pool_count * counters * (plan.scales ? 4 : sizeof(Counter)));

  const Index segments = plan.levels ? plan.pool_count : rows.blocks * columns.blocks;
  const bool packs = sizeof(Counter) == 1 && !plan.scales && segments * plan.bins <= 1 << 23;
  RowWriter<kRun> writer{output, plan.bins, packs};
  Index block_row = 0;
  for (Index edge = 1; edge < rows.edge_count; ++edge) {
    count_rows(static_cast<const Code*>(codes) + rows.edges[edge - 1] * plan.pitch,
               rows.edges[edge] - rows.edges[edge - 1], plan.pitch,
               columns.edges[columns.edge_count - 1], plan.column_base, cells);
    Counter* bottom = integrals + (edge & (plan.ring - 1)) * row_size;
    for (Index first = 0; first < plan.bins; first += kRun * Counts::size) {
      Counts sums[kRun];
      SF_UNROLL
      for (int k = 0; k < kRun; ++k) sums[k] = Counts(0);
      for (Index at = first; at < row_size; at += counters) {
        SF_UNROLL
        for (int k = 0; k < kRun; ++k) {
          store(bottom + at + k * Counts::size, sums[k]);
          sums[k] += load(cells + at + k * Counts::size);
        }
      }
    }
    if (rows.last_edge[block_row] != edge) continue;

    const Counter* top = integrals + (rows.first_edge[block_row] & (plan.ring - 1)) * row_size;
    for (Index column = 0; column < columns.blocks; ++column) {
      const Index index = block_row * columns.blocks + column;
      const Index left = columns.first_edge[column] * counters;
      const Index right = columns.last_edge[column] * counters;
      const float scale = plan.scales ? plan.scales[index] : 1.0f;
      for_each_bin([&](Index bin) {
        store(block + bin, (load(bottom + right + bin) - load(bottom + left + bin)) -
                               (load(top + right + bin) - load(top + left + bin)));
      });
      if (plan.levels == 0) writer.append(block, scale);
      for (Index level = 0; level < plan.levels; ++level) {
        const Index pool = plan.pools[index * plan.levels + level] * counters;
        if (plan.scales) {
          for (Index bin = 0; bin < plan.bins; bin += kLanes) {
            float* best = pooled_scaled + pool + bin;
            store(best, simd::max(load(best), load_as<float>(block + bin) * Floats(scale)));
          }
        } else {
          for_each_bin([&](Index bin) {
            store(pooled + pool + bin, simd::max(load(pooled + pool + bin), load(block + bin)));
          });
        }
      }
    }
    ++block_row;
  }
  for (Index pool = 0; pool < plan.pool_count; ++pool) {
    plan.scales ? writer.append(pooled_scaled + pool * counters, 1.0f)
                : writer.append(pooled + pool * counters, 1.0f);
  }
  return writer.finish();
}

// A set of 8-bit codes.
struct CodeSet {
  using Part = simd::make_sized_batch_t<std::uint32_t, lesser<Index>(kLanes, 8)>;
  static constexpr int kParts = 8 / Part::size;

  SF_INLINE void include(const std::uint32_t* bits) {
    SF_UNROLL
    for (int i = 0; i < kParts; ++i) parts[i] |= Part::load_unaligned(bits + i * Part::size);
  }
  SF_INLINE void write(std::uint32_t* bits) const {
    SF_UNROLL
    for (int i = 0; i < kParts; ++i) parts[i].store_unaligned(bits + i * Part::size);
  }

  Part parts[kParts] = {};
};

struct SingleCodes {
  constexpr SingleCodes() : of() {
    for (int code = 0; code < 256; ++code) of[code][code / 32] = 1u << code % 32;
  }
  alignas(64) std::uint32_t of[256][8];
};
constexpr SingleCodes kSingleCodes;

// The number of entries needs only which codes occur, and sets of them stay in a register.
Index count_distinct(const CountPlan& shared_plan, const std::uint8_t* codes, std::uint32_t* sets) {
  const CountPlan plan = shared_plan;
  const AxisView &rows = plan.rows, &columns = plan.columns;
  const auto cell = [&](Index row, Index column) {
    return sets + ((row & (plan.ring - 1)) * columns.edge_count + column) * 8;
  };
  Index total = 0;
  for (Index row = 0, block_row = 0; row + 1 < rows.edge_count; ++row) {
    const Index top = rows.edges[row], bottom = rows.edges[row + 1];
    for (Index column = 0; column + 1 < columns.edge_count; ++column) {
      const Index left = columns.edges[column], right = columns.edges[column + 1];
      CodeSet set;
      Index y = top;
      for (; y + 4 <= bottom; y += 4) {
        const std::uint8_t* pixel = codes + y * plan.pitch;
        for (Index x = left; x < right; ++x) {
          SF_UNROLL
          for (int k = 0; k < 4; ++k) set.include(kSingleCodes.of[pixel[k * plan.pitch + x]]);
        }
      }
      for (; y < bottom; ++y) {
        for (Index x = left; x < right; ++x)
          set.include(kSingleCodes.of[codes[y * plan.pitch + x]]);
      }
      set.write(cell(row, column));
    }
    if (rows.last_edge[block_row] != row + 1) continue;
    // The other rows of cells are merged into the block row's first, which no later block needs.
    const Index first = rows.first_edge[block_row++];
    for (Index other = first + 1; other <= row; ++other) {
      for (Index at = 0; at < (columns.edge_count - 1) * 8; ++at)
        cell(first, 0)[at] |= cell(other, 0)[at];
    }
    for (Index block = 0; block < columns.blocks; ++block) {
      CodeSet set;
      for (Index j = columns.first_edge[block]; j < columns.last_edge[block]; ++j)
        set.include(cell(first, j));
      std::uint32_t bits[8];
      std::uint64_t words[4];
      set.write(bits);
      std::memcpy(words, bits, sizeof(words));
      for (const std::uint64_t word : words) total += count_bits(word);
    }
  }
  return total;
}

template <class Code, class Counter>
Index count_blocks(const CountPlan& plan, const void* codes, void* scratch, SparseOutput output) {
  // Unlike counts, sets do not subtract, so they suit blocks of few cells only.
  if (sizeof(Code) == 1 && !output.columns && !plan.levels && plan.ring <= 4 &&
      plan.columns.last_edge[0] <= 4) {
    return count_distinct(plan, static_cast<const std::uint8_t*>(codes),
                          static_cast<std::uint32_t*>(scratch));
  }
  return plan.bins >= 4 * Index(Vector<Counter>::size)
             ? count_in_runs<Code, Counter, 4>(plan, codes, scratch, output)
             : count_in_runs<Code, Counter, 1>(plan, codes, scratch, output);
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
