// Weighted sums and maxima: down rows of values, and along one row.
#pragma once

#include "kernels/isa.hpp"

namespace sf {

// Row i counts as (row - offsets[i]) * weights[i]. Without offsets they are zero.
struct WeightedRows {
  const float* values;
  Index count, width, pitch;
  const float *weights, *offsets;
  // The same is done to further sets of rows, and their totals, that lie these strides apart.
  Index sets = 1, set_stride = 0, total_stride = 0;
};

// Windows of one length along an axis.
struct Windows {
  const Index* starts;   // ascending
  const float* weights;  // [window][length]
  Index count, length;
};

struct Reduction {
  float identity;
  // Folds the rows into `totals`, or with `overwrite` into the identity.
  void (*fold_rows)(const WeightedRows& rows, bool overwrite, float* totals);
  // Writes [row][window] for rows that are `pitch` apart.
  void (*fold_windows)(const float* rows, Index count, Index pitch, const Windows& windows,
                       float* totals);
};

struct PoolingKernels {
  Reduction sum, maximum;
};
SF_DECLARE_KERNELS(PoolingKernels);

}  // namespace sf
