// The loops of a linear model, with the classes across the vector lanes.
//
// Classes are taken a panel at a time. A panel's weights are [feature][class], its scores and
// coefficients [sample][class]. "Score" adds X W to the scores; "add" adds X' C to the weights.
#pragma once

#include "kernels/isa.hpp"

namespace sf {

// Pixels of a map whose codes index tables of [bin][class].
struct LookupPixel {
  std::int32_t code_offset;  // in codes, from the start of the map
  std::int32_t first_bin;    // where its cell's table starts
};

struct Lookups {
  const void* const* maps;  // one per sample
  Index samples;
  const LookupPixel* pixels;
  Index pixel_count;
  Index first_bin;        // the one that the tables start at
  Index table_bytes = 0;  // if given, the next tables follow these, and are fetched meanwhile
};

struct SparseRow {
  const std::int32_t* columns;
  const float* values;
  Index size;
  Index first_column = 0;  // the one that the weights start at
};

struct DenseRows {
  const float* const* rows;
  Index samples, columns;
};

// min g'd + d'(Z Z' + diag(curvature)) d / 2 within bounds, for each class of a panel.
struct BoxProblem {
  const float* factors;         // Z, as [sample][rank]
  const float* factor_squares;  // the squared norm of each row of Z
  Index samples, rank;
  // Each is [sample][pitch].
  const float *gradient, *curvature, *lower, *upper;
  float* step;
  Index pitch;
  float* projection;  // Z'd, as [rank][class]
};

struct PanelKernels {
  // Indexed by whether the tables are int8 and not floats, and by whether the codes are 16-bit.
  void (*score_codes[2][2])(Lookups lookups, const void* tables, float* scores);
  void (*add_codes[2])(Lookups lookups, const float* coefficients, float* tables);
  void (*score_sparse)(SparseRow row, const float* weights, float* scores);
  void (*add_sparse)(SparseRow row, const float* coefficients, float* weights);
  void (*score_dense)(DenseRows rows, const float* weights, float* scores);
  void (*add_dense)(DenseRows rows, const float* coefficients, float* weights);
  // to = (or +=, if `keep`) the sum of scales[i] * from[i], over `features` rows.
  void (*combine)(const float* const* from, const float* scales, Index count, Index features,
                  bool keep, float* to);
  // Moves `change` into `weights`, leaving zeros, and adds each class's sum of its squares.
  void (*apply_change)(float* change, Index features, float* weights, double* squares);
  // One sweep of coordinate descent. Writes how much each class's objective fell.
  void (*sweep)(const BoxProblem& problem, const std::int32_t* order, float* decrease);
};

struct LinearKernels {
  PanelKernels panels[3];  // of 4, 8 and 16 classes
  // Like score_sparse for 16 classes, with vw / (v + w) in place of vw.
  void (*score_harmonic)(SparseRow row, const float* weights, float* scores);
  void (*add_scaled)(double factor, const double* values, Index count, double* to);
  double (*sum_of_squares)(const float* values, Index count);
};
SF_DECLARE_KERNELS(LinearKernels);

}  // namespace sf
