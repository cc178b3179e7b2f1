#include "kernels/matrix.hpp"

#include "kernels/simd.hpp"

namespace sf {
namespace {

constexpr int kTileRows = 6, kTileVectors = kRegisters / 8;
constexpr Index kPanelWidth = kTileVectors * kLanes;

template <bool kScattered, int kRows, int kVectors>
SF_INLINE void multiply_tile(const Product& p, Index row, Index column, const float* right) {
  const float* left = p.left + row * p.left_pitch;
  const Index left_pitch = p.left_pitch, right_pitch = p.right_pitch, pitch = p.product_pitch;
  float* product = p.product + row * pitch + column;
  Floats sums[kRows][kVectors];
  const auto for_each_sum = [&](auto visit) SF_INLINE_LAMBDA {
    SF_UNROLL
    for (int r = 0; r < kRows; ++r) {
      SF_UNROLL
      for (int v = 0; v < kVectors; ++v) visit(sums[r][v], r, v * kLanes);
    }
  };
  const auto addend = [&](int r, Index at) SF_INLINE_LAMBDA {
    return load(p.addend + (row + r) * p.addend_pitch + column + at);
  };
  const bool has_gains = kScattered && p.gains;
  for_each_sum([](Floats& sum, int, Index) SF_INLINE_LAMBDA { sum = Floats(0.0f); });
  if (p.addend && !has_gains) {
    for_each_sum([&](Floats& sum, int r, Index at) SF_INLINE_LAMBDA {
      sum = addend(r, at);
      if (!kScattered && at % kMaxLanes == 0) prefetch(product + r * pitch + at);
    });
  }
  const Index depth = p.depth, *offsets = p.left_offsets;
  Index k = 0;
  do {
    const float* entries = left + (kScattered ? offsets[k] : k);
    Floats weights[kVectors];
    SF_UNROLL
    for (int v = 0; v < kVectors; ++v) weights[v] = in_register(load(right + v * kLanes));
    SF_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const Floats value(entries[r * left_pitch]);
      SF_UNROLL
      for (int v = 0; v < kVectors; ++v) sums[r][v] = simd::fma(value, weights[v], sums[r][v]);
    }
    right += right_pitch;
  } while (++k < depth);
  if (has_gains) {
    for_each_sum([&](Floats& sum, int r, Index at) SF_INLINE_LAMBDA {
      sum = simd::fma(sum, Floats(p.gains[row + r]), addend(r, at));
    });
  }
  for_each_sum([&](Floats& sum, int r, Index at)
                   SF_INLINE_LAMBDA { store(product + r * pitch + at, sum); });
}

template <bool kScattered, int kVectors>
void multiply_panel(const Product& p, Index column, const float* right) {
  Index row = 0;
  // A last tile of one or two rows could not hide the latency, so it takes some rows from the tile
  // before.
  const Index spare = p.rows % kTileRows, shared = spare == 1 || spare == 2 ? kTileRows : 0;
  for (; row + kTileRows + shared <= p.rows; row += kTileRows) {
    multiply_tile<kScattered, kTileRows, kVectors>(p, row, column, right);
  }
  while (row < p.rows) {
    const Index rows = p.rows - row < kTileRows ? p.rows - row : 4;
    with_constant<kTileRows - 1>(rows, [&](auto count) {
      multiply_tile<kScattered, count(), kVectors>(p, row, column, right);
    });
    row += rows;
  }
}

void multiply(const Product& p) {
  const float* right = p.right;
  for (Index column = 0; column < p.columns; column += kPanelWidth, right += p.panel_stride) {
    with_constant<kTileVectors>((p.columns - column + kLanes - 1) / kLanes, [&](auto vectors) {
      (p.left_offsets ? multiply_panel<true, vectors()>
                      : multiply_panel<false, vectors()>)(p, column, right);
    });
  }
}

}  // namespace

SF_DEFINE_KERNELS(MatrixKernels, kPanelWidth, multiply)

}  // namespace sf
