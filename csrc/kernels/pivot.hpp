// The vector work of the active-set lasso, whose sequential logic is in _active_set.pyx.
// Sums are in double precision whatever the rows hold.
#pragma once

#include "kernels/isa.hpp"

namespace sf {

// Doubles in the widest vector. A "padded" length is a multiple of it.
constexpr Index kPivotPadding = kMaxLanes / 2;

struct PivotKernels {
  // out = start + scale * sum of factors[i] * (row picks[i]). `start` may be null, and not `out`.
  template <class T>
  using Combine = void (*)(const T* rows, Index stride, const int* picks, const double* factors,
                           Index count, Index width, const double* start, double scale,
                           double* out);
  Combine<float> combine_floats;
  Combine<double> combine_doubles;

  // out[i] = (row i) . x, for a padded width.
  void (*dots)(const double* rows, Index stride, Index count, Index width, const double* x,
               double* out);

  // Assigns atom i to bucket i % buckets, for a padded number of buckets, and finds in each the
  // atom with the greatest |descent| - limit - noise * norm. `count` is a multiple of `buckets`.
  void (*price)(const double* descent, const double* limits, const double* norms, double noise,
                Index count, Index buckets, double* excess, int* atoms);

  // The index of the greatest |values| - limits, for a padded count; -1 if none is positive.
  Index (*most_violated)(const double* values, const double* limits, Index count);

  // The smallest step at which codes + step * direction changes a sign, for a padded count. It is
  // left in `step` if it is less than that, and its index is returned; otherwise -1.
  Index (*first_zero)(const double* codes, const double* signs, const double* direction,
                      Index count, double* step);
};
SF_DECLARE_KERNELS(PivotKernels);

}  // namespace sf
