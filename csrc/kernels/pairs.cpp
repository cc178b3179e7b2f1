#include "kernels/pairs.hpp"

#include <cfloat>
#include <cmath>

#include "kernels/tails.hpp"

namespace sf {
namespace {

// Sums move to float64 this often, so that their error does not grow with the row.
constexpr Index kRun = 64 * kLanes;

PairProducts products(const float* a, const float* b, Index count) {
  PairProducts totals{0, 0, 0};
  for (Index at = 0; at < count; at += kRun) {
    Floats ab(0.0f), aa(0.0f), bb(0.0f);
    sweep(lesser(kRun, count - at), [&](Index i, auto lanes) {
      const Floats x = load(a + at + i, lanes), y = load(b + at + i, lanes);
      ab = simd::fma(x, y, ab), aa = simd::fma(x, x, aa), bb = simd::fma(y, y, bb);
    });
    totals.ab += simd::reduce_add(ab);
    totals.aa += simd::reduce_add(aa);
    totals.bb += simd::reduce_add(bb);
  }
  return totals;
}

double chi_square(const float* a, const float* b, Index count) {
  double total = 0;
  Floats minimum(0.0f);
  for (Index at = 0; at < count; at += kRun) {
    Floats sum(0.0f);
    sweep(lesser(kRun, count - at), [&](Index i, auto lanes) {
      const Floats x = load(a + at + i, lanes), y = load(b + at + i, lanes), step = x - y;
      minimum = simd::min(minimum, simd::min(x, y));
      sum = simd::fma(step, step / simd::max(x + y, Floats(FLT_MIN)), sum);
    });
    total += simd::reduce_add(sum);
  }
  return simd::any(minimum < Floats(0.0f)) ? NAN : total;
}

}  // namespace

SF_DEFINE_KERNELS(PairKernels, products, chi_square)

}  // namespace sf
