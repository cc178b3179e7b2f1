#include "kernels/pivot.hpp"

#include <cmath>

#include "kernels/simd.hpp"

namespace sf {
namespace {

constexpr Index kStep = Doubles::size;
constexpr double kIota[kPivotPadding] = {0, 1, 2, 3, 4, 5, 6, 7};

template <class T>
void combine(const T* rows, Index stride, const int* picks, const double* factors, Index count,
             Index width, const double* start, double scale, double* out) {
  constexpr int kTile = 8;
  const auto tile = [&](auto vectors, Index at) {
    Doubles sums[vectors];
    SF_UNROLL
    for (int v = 0; v < vectors; ++v) sums[v] = Doubles(0.0);
    for (Index i = 0; i < count; ++i) {
      const T* row = rows + picks[i] * stride + at;
      const Doubles factor(factors[i]);
      SF_UNROLL
      for (int v = 0; v < vectors; ++v) {
        sums[v] = simd::fma(Doubles::load_unaligned(row + v * kStep), factor, sums[v]);
      }
    }
    SF_UNROLL
    for (int v = 0; v < vectors; ++v) {
      const Doubles base = start ? load(start + at + v * kStep) : Doubles(0.0);
      store(out + at + v * kStep, simd::fma(sums[v], Doubles(scale), base));
    }
  };
  if (width < kStep) {
    for (Index at = 0; at < width; ++at) {
      double sum = 0;
      for (Index i = 0; i < count; ++i) sum += factors[i] * rows[picks[i] * stride + at];
      out[at] = scale * sum + (start ? start[at] : 0);
    }
    return;
  }
  for (Index at = 0; at < width;) {
    const Index vectors = lesser(lesser<Index>(kTile, width / kStep), (width - at - 1) / kStep + 1);
    at = lesser(at, width - vectors * kStep);
    with_constant<kTile>(vectors, [&](auto constant) { tile(constant, at); });
    at += vectors * kStep;
  }
}

void dots(const double* rows, Index stride, Index count, Index width, const double* x,
          double* out) {
  constexpr int kRows = 8;
  for (Index first = 0; first < count; first += kRows) {
    with_constant<kRows>(lesser<Index>(kRows, count - first), [&](auto n) {
      Doubles sums[n];
      SF_UNROLL
      for (int i = 0; i < n; ++i) sums[i] = Doubles(0.0);
      for (Index at = 0; at < width; at += kStep) {
        const Doubles values = load(x + at);
        SF_UNROLL
        for (int i = 0; i < n; ++i) {
          sums[i] = simd::fma(load(rows + (first + i) * stride + at), values, sums[i]);
        }
      }
      SF_UNROLL
      for (int i = 0; i < n; ++i) out[first + i] = simd::reduce_add(sums[i]);
    });
  }
}

// The maximum that each lane has seen, and the index at which it first occurred.
struct LaneMaxima {
  Doubles values, places;

  SF_INLINE void offer(Doubles candidates, Index at) {
    const auto better = candidates > values;
    values = simd::select(better, candidates, values);
    places = simd::select(better, load(kIota) + double(at), places);
  }

  SF_INLINE Index winner() const {
    const auto best = values == Doubles(simd::reduce_max(values));
    return Index(simd::reduce_min(simd::select(best, places, Doubles(HUGE_VAL))));
  }
};

void price(const double* descent, const double* limits, const double* norms, double noise,
           Index count, Index buckets, double* excess, int* atoms) {
  for (Index bucket = 0; bucket < buckets; bucket += kStep) {
    LaneMaxima maxima{Doubles(-HUGE_VAL), Doubles(-1.0)};
    for (Index at = bucket; at < count; at += buckets) {
      const Doubles limit = simd::fma(load(norms + at), Doubles(noise), load(limits + at));
      maxima.offer(simd::abs(load(descent + at)) - limit, at);
    }
    double places[kStep];
    store(places, maxima.places);
    store(excess + bucket, maxima.values);
    for (Index lane = 0; lane < kStep; ++lane) atoms[bucket + lane] = int(places[lane]);
  }
}

Index most_violated(const double* values, const double* limits, Index count) {
  LaneMaxima maxima{Doubles(0.0), Doubles(-1.0)};
  for (Index at = 0; at < count; at += kStep) {
    maxima.offer(simd::abs(load(values + at)) - load(limits + at), at);
  }
  return maxima.winner();
}

Index first_zero(const double* codes, const double* signs, const double* direction, Index count,
                 double* step) {
  LaneMaxima maxima{Doubles(-*step), Doubles(-1.0)};
  for (Index at = 0; at < count; at += kStep) {
    const Doubles rate = load(direction + at);
    const auto shrinks = rate * load(signs + at) < Doubles(0.0);
    maxima.offer(simd::select(shrinks, load(codes + at) / rate, Doubles(-HUGE_VAL)), at);
  }
  *step = greater(-simd::reduce_max(maxima.values), 0.0);
  return maxima.winner();
}

}  // namespace

SF_DEFINE_KERNELS(PivotKernels, combine<float>, combine<double>, dots, price, most_violated,
                  first_zero)

}  // namespace sf
