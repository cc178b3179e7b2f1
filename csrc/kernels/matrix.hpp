// The product of matrices that fit in the cache, for drivers that fuse it with other steps. Each
// entry is summed in one order, whatever the shape, so cutting a product up does not change it.
#pragma once

#include "kernels/isa.hpp"

namespace sf {

// product = addend + left * right. Columns are computed in whole vectors, so the rows of the last
// three must be padded to kMaxLanes.
struct Product {
  Index rows, depth, columns;
  const float* left;
  Index left_pitch;
  const float* right;  // in panels of `panel_width` columns, each [depth][right_pitch]
  Index right_pitch, panel_stride;
  const float* addend;  // may be null; a pitch of 0 adds one row to all
  Index addend_pitch;
  float* product;
  Index product_pitch;
  // If given, entry k of a row of `left` lies left_offsets[k] from its start, so that patches need
  // not be gathered. Only then may the rows of left * right have gains.
  const Index* left_offsets = nullptr;
  const float* gains = nullptr;
};

struct MatrixKernels {
  Index panel_width;
  void (*multiply)(const Product& product);
};
SF_DECLARE_KERNELS(MatrixKernels);

}  // namespace sf
