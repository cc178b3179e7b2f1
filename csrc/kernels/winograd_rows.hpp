// From the products at Winograd's points to rows of responses. Only kernel sources include this.
#pragma once

#include "kernels/simd.hpp"
#include "kernels/winograd.hpp"

namespace sf {
namespace {

// Calls `visit(i, row)`. Row i is the sum of each product times its point to the power i.
template <int kRows, class Visit>
SF_INLINE void for_each_row(const float* products, Index point_stride, Visit visit) {
  Floats pairs[2][3];  // their sums for even powers, and their differences for odd ones
  SF_UNROLL
  for (int pair = 0; pair < 3; ++pair) {
    const Floats plus = in_register(load(products + (2 * pair + 1) * point_stride));
    const Floats minus = in_register(load(products + (2 * pair + 2) * point_stride));
    pairs[0][pair] = plus + minus, pairs[1][pair] = plus - minus;
  }
  SF_UNROLL
  for (int i = 0; i < kRows; ++i) {
    Floats sum = simd::fma(Floats(float(1 << i)), pairs[i % 2][1], pairs[i % 2][0]);
    sum = simd::fma(Floats(1.0f / (1 << i)), pairs[i % 2][2], sum);
    if (i == 0) sum += load(products);
    if (i == kRows - 1) sum += load(products + (kPoints - 1) * point_stride);
    visit(i, sum);
  }
}

}  // namespace
}  // namespace sf
