#include "kernels/linear.hpp"

#include "kernels/simd.hpp"

namespace sf {
namespace {

// One value for each class of a panel, in as many vectors as that takes.
template <Index kWidth, class T = float>
struct Panel {
  static constexpr Index kPartLanes = lesser(kWidth, kLanes);
  static constexpr int kParts = kWidth / kPartLanes;
  using Part = simd::make_sized_batch_t<T, kPartLanes>;

  template <class Make>
  static SF_INLINE Panel from(Make make) {
    Panel result;
    SF_UNROLL
    for (int i = 0; i < kParts; ++i) result.parts[i] = make(i);
    return result;
  }
  static SF_INLINE Panel zero() {
    return from([](int) { return Part(T(0)); });
  }
  template <class From>
  static SF_INLINE Panel at(const From* values) {
    return from([&](int i) {
      if constexpr (std::is_same_v<From, T>) {
        return Part::load_unaligned(values + i * kPartLanes);
      } else {
        T converted[kPartLanes];
        convert<kPartLanes>(values + i * kPartLanes, converted);
        return Part::load_unaligned(converted);
      }
    });
  }
  SF_INLINE void write(float* values) const {
    SF_UNROLL
    for (int i = 0; i < kParts; ++i)
      simd::batch_cast<float>(parts[i]).store_unaligned(values + i * kPartLanes);
  }
  SF_INLINE Panel operator+(const Panel& other) const {
    return from([&](int i) { return parts[i] + other.parts[i]; });
  }
  SF_INLINE Panel plus(float factor, const Panel& other) const {
    return from([&](int i) { return simd::fma(Part(factor), other.parts[i], parts[i]); });
  }

  Part parts[kParts];
};

// Calls `body(first, constant size)` on groups of samples whose panels fit in the registers.
template <Index kWidth, class Body>
SF_INLINE void for_each_group(Index samples, Body body) {
  constexpr int kGroup = lesser(8, kRegisters * 3 / 4 / Panel<kWidth>::kParts);
  Index first = 0;
  for (; first + kGroup <= samples; first += kGroup) {
    body(first, std::integral_constant<int, kGroup>());
  }
  for (; first < samples; ++first) body(first, std::integral_constant<int, 1>());
}

// Calls `visit(held panel, table row)` for each sample and pixel, with each sample's panel loaded
// from `panels` and, if those are not const, stored again.
template <Index kWidth, class Code, class Held, class Table, class Visit>
SF_INLINE void for_each_lookup(Lookups lookups, Held* panels, Table* tables, Visit visit) {
  using P = Panel<kWidth, std::conditional_t<sizeof(Table) == 1, std::int32_t, float>>;
  // Tables in main memory are prefetched in order, a part with each sample.
  const Index share = lesser(lookups.table_bytes / lookups.samples + 1, 16 * lookups.pixel_count);
  for_each_group<kWidth>(lookups.samples, [&](Index first, auto group) {
    constexpr int kGroup = group();
    if (lookups.table_bytes)
      prefetch_ahead<2>(tables, kGroup * share, lookups.table_bytes + first * share);
    const Code* maps[kGroup];
    P held[kGroup];
    SF_UNROLL
    for (int s = 0; s < kGroup; ++s) {
      maps[s] = static_cast<const Code*>(lookups.maps[first + s]);
      held[s] = P::at(panels + (first + s) * kWidth);
    }
    // Samples lie far apart, so the hardware cannot guess which codes come next.
    const void* const* next = lookups.maps + lesser(first + kGroup, lookups.samples - kGroup);
    // With a single sample no table is in the cache, so its rows are prefetched well ahead.
    const auto fetch_row = [&](Index p) {
      const LookupPixel pixel = lookups.pixels[p];
      prefetch<2>(tables +
                  (pixel.first_bin - lookups.first_bin + maps[0][pixel.code_offset]) * kWidth);
    };
    constexpr Index kAhead = kGroup == 1 ? 512 : 0;
    for (Index p = 0; p < lesser(kAhead, lookups.pixel_count); ++p) fetch_row(p);
    for (Index p = 0; p < lookups.pixel_count; ++p) {
      if (kGroup == 1 && p + kAhead < lookups.pixel_count) fetch_row(p + kAhead);
      const Index offset = lookups.pixels[p].code_offset;
      Table* table = tables + (lookups.pixels[p].first_bin - lookups.first_bin) * kWidth;
      if constexpr (kGroup > 1)
        prefetch(static_cast<const Code*>(next[std::size_t(p) % kGroup]) + offset);
      SF_UNROLL
      for (int s = 0; s < kGroup; ++s) visit(held[s], table + Index(maps[s][offset]) * kWidth);
    }
    if constexpr (!std::is_const_v<Held>) {
      SF_UNROLL
      for (int s = 0; s < kGroup; ++s) held[s].write(panels + (first + s) * kWidth);
    }
  });
}

template <Index kWidth, class Code, class Table>
void score_codes(Lookups lookups, const void* tables, float* scores) {
  for_each_lookup<kWidth, Code>(lookups, scores, static_cast<const Table*>(tables),
                                []<class P>(P& sum, const Table* row) { sum = sum + P::at(row); });
}

template <Index kWidth, class Code>
void add_codes(Lookups lookups, const float* coefficients, float* tables) {
  using P = Panel<kWidth>;
  for_each_lookup<kWidth, Code>(lookups, coefficients, tables,
                                [](const P& term, float* row) { (P::at(row) + term).write(row); });
}

// The sum of factors[i] * row(i), in several chains to hide the latency.
template <Index kWidth, class Row>
SF_INLINE Panel<kWidth> weighted_sum(const float* factors, Index count, Row row) {
  using P = Panel<kWidth>;
  constexpr int kChains = 8 / P::kParts;
  P sums[kChains];
  SF_UNROLL
  for (int k = 0; k < kChains; ++k) sums[k] = P::zero();
  Index i = 0;
  for (; i + kChains <= count; i += kChains) {
    SF_UNROLL
    for (int k = 0; k < kChains; ++k) sums[k] = sums[k].plus(factors[i + k], P::at(row(i + k)));
  }
  for (; i < count; ++i) sums[0] = sums[0].plus(factors[i], P::at(row(i)));
  SF_UNROLL
  for (int half = kChains / 2; half > 0; half /= 2) {
    SF_UNROLL
    for (int k = 0; k < half; ++k) sums[k] = sums[k] + sums[k + half];
  }
  return sums[0];
}

// row(i) += factors[i] * term
template <Index kWidth, class Row>
SF_INLINE void spread(const float* factors, Index count, Panel<kWidth> term, Row row) {
  const auto add = [&](Index i) { Panel<kWidth>::at(row(i)).plus(factors[i], term).write(row(i)); };
  Index i = 0;
  for (; i + 4 <= count; i += 4) add(i), add(i + 1), add(i + 2), add(i + 3);
  for (; i < count; ++i) add(i);
}

template <Index kWidth>
void score_sparse(SparseRow row, const float* weights, float* scores) {
  const auto sum = weighted_sum<kWidth>(row.values, row.size, [&](Index i) {
    return weights + (row.columns[i] - row.first_column) * kWidth;
  });
  (Panel<kWidth>::at(scores) + sum).write(scores);
}

template <Index kWidth>
void add_sparse(SparseRow row, const float* coefficients, float* weights) {
  spread(row.values, row.size, Panel<kWidth>::at(coefficients),
         [&](Index i) { return weights + (row.columns[i] - row.first_column) * kWidth; });
}

template <Index kWidth>
void score_dense(DenseRows dense, const float* weights, float* scores) {
  using P = Panel<kWidth>;
  for_each_group<kWidth>(dense.samples, [&](Index first, auto group) {
    constexpr int kGroup = group();
    const float* const* rows = dense.rows + first;
    const float* const* next = dense.rows + lesser(first + kGroup, dense.samples - kGroup);
    P sums[kGroup];
    SF_UNROLL
    for (int s = 0; s < kGroup; ++s) sums[s] = P::at(scores + (first + s) * kWidth);
    for (Index column = 0; column < dense.columns; ++column) {
      prefetch(next[std::size_t(column) % kGroup] + column);
      const P weight = P::at(weights + column * kWidth);
      SF_UNROLL
      for (int s = 0; s < kGroup; ++s) sums[s] = sums[s].plus(rows[s][column], weight);
    }
    SF_UNROLL
    for (int s = 0; s < kGroup; ++s) sums[s].write(scores + (first + s) * kWidth);
  });
}

template <Index kWidth>
void add_dense(DenseRows dense, const float* coefficients, float* weights) {
  using P = Panel<kWidth>;
  for_each_group<kWidth>(dense.samples, [&](Index first, auto group) {
    constexpr int kGroup = group();
    const float* const* next = dense.rows + lesser(first + kGroup, dense.samples - kGroup);
    const float* rows[kGroup];
    P terms[kGroup];
    SF_UNROLL
    for (int s = 0; s < kGroup; ++s) {
      rows[s] = dense.rows[first + s];
      terms[s] = P::at(coefficients + (first + s) * kWidth);
    }
    for (Index column = 0; column < dense.columns; ++column) {
      prefetch(next[std::size_t(column) % kGroup] + column);
      P sum = P::at(weights + column * kWidth);
      SF_UNROLL
      for (int s = 0; s < kGroup; ++s) sum = sum.plus(rows[s][column], terms[s]);
      sum.write(weights + column * kWidth);
    }
  });
}

template <Index kWidth>
void combine(const float* const* from, const float* scales, Index count, Index features, bool keep,
             float* to) {
  using P = Panel<kWidth>;
  constexpr Index kAtOnce = 4;
  for (Index first = 0; first < count; first += kAtOnce, keep = true) {
    with_constant<kAtOnce>(count - first, [&](auto terms) {
      constexpr int kTerms = terms();
      const float* sources[kTerms];
      float factors[kTerms];
      for (int k = 0; k < kTerms; ++k) sources[k] = from[first + k], factors[k] = scales[first + k];
      for (Index at = 0; at < features * kWidth; at += kWidth) {
        P sum = keep ? P::at(to + at) : P::zero();
        SF_UNROLL
        for (int k = 0; k < kTerms; ++k) sum = sum.plus(factors[k], P::at(sources[k] + at));
        sum.write(to + at);
      }
    });
  }
}

// Sums of squares move to float64 this often, so that they stay accurate at any length.
constexpr Index kFloatRun = 256;

template <Index kWidth>
void apply_change(float* change, Index features, float* weights, double* squares) {
  using P = Panel<kWidth>;
  for (Index first = 0; first < features; first += kFloatRun) {
    P sum = P::zero();
    for (Index at = first * kWidth; at < lesser(first + kFloatRun, features) * kWidth;
         at += kWidth) {
      const P term = P::at(change + at);
      sum = P::from([&](int i) { return term.parts[i] * term.parts[i]; }) + sum;
      (P::at(weights + at) + term).write(weights + at);
      P::zero().write(change + at);
    }
    float lanes[kWidth];
    sum.write(lanes);
    for (Index lane = 0; lane < kWidth; ++lane) squares[lane] += lanes[lane];
  }
}

template <Index kWidth>
void sweep(const BoxProblem& shared_problem, const std::int32_t* order, float* decrease) {
  using P = Panel<kWidth>;
  using Part = typename P::Part;
  const BoxProblem problem = shared_problem;  // a copy cannot alias the steps
  const auto projection = [&](Index k) { return problem.projection + k * kWidth; };
  P total = P::zero();
  for (Index visit = 0; visit < problem.samples; ++visit) {
    const Index sample = order[visit], at = sample * problem.pitch;
    const float* factors = problem.factors + sample * problem.rank;
    const P coupling = weighted_sum<kWidth>(factors, problem.rank, projection);
    bool moved = false;
    const P move = P::from([&](int i) {
      const Index lane = at + i * P::kPartLanes;
      const auto read = [&](const float* values) { return Part::load_unaligned(values + lane); };
      const Part step = read(problem.step), diagonal = read(problem.curvature);
      const Part slope = simd::fma(diagonal, step, read(problem.gradient)) + coupling.parts[i];
      const Part bend = diagonal + Part(problem.factor_squares[sample]);
      const Part best = simd::clip(step - slope / bend, read(problem.lower), read(problem.upper));
      const Part change = best - step;
      best.store_unaligned(problem.step + lane);
      total.parts[i] -= change * simd::fma(Part(0.5f) * bend, change, slope);
      moved |= simd::any(change != Part(0.0f));
      return change;
    });
    if (moved) spread(factors, problem.rank, move, projection);
  }
  total.write(decrease);
}

void score_harmonic(SparseRow row, const float* weights, float* scores) {
  using P = Panel<16>;
  P sum = P::at(scores);
  for (Index i = 0; i < row.size; ++i) {
    const P other = P::at(weights + (row.columns[i] - row.first_column) * 16);
    const P::Part value(row.values[i]);
    sum = sum + P::from([&](int k) { return value * (other.parts[k] / (value + other.parts[k])); });
  }
  sum.write(scores);
}

void add_scaled(double factor, const double* __restrict values, Index count,
                double* __restrict to) {
  SF_UNROLL_BY(4)
  for (Index i = 0; i < count; ++i) to[i] += factor * values[i];
}

double sum_of_squares(const float* values, Index count) {
  constexpr Index kStep = Doubles::size;
  Doubles sums[2] = {Doubles(0.0), Doubles(0.0)};
  Index i = 0;
  for (; i + 2 * kStep <= count; i += 2 * kStep) {
    double wide[2 * kStep];
    convert<2 * kStep>(values + i, wide);
    for (int k = 0; k < 2; ++k)
      sums[k] = simd::fma(load(wide + k * kStep), load(wide + k * kStep), sums[k]);
  }
  double total = simd::reduce_add(sums[0] + sums[1]);
  for (; i < count; ++i) total += double(values[i]) * values[i];
  return total;
}

template <Index kWidth>
constexpr PanelKernels kPanelKernels{
    {{score_codes<kWidth, std::uint8_t, float>, score_codes<kWidth, std::uint16_t, float>},
     {score_codes<kWidth, std::uint8_t, std::int8_t>,
      score_codes<kWidth, std::uint16_t, std::int8_t>}},
    {add_codes<kWidth, std::uint8_t>, add_codes<kWidth, std::uint16_t>},
    score_sparse<kWidth>,
    add_sparse<kWidth>,
    score_dense<kWidth>,
    add_dense<kWidth>,
    combine<kWidth>,
    apply_change<kWidth>,
    sweep<kWidth>};

}  // namespace

SF_DEFINE_KERNELS(LinearKernels, {kPanelKernels<4>, kPanelKernels<8>, kPanelKernels<16>},
                  score_harmonic, add_scaled, sum_of_squares)

}  // namespace sf
