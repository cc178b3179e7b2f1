#include "kernels/matrix.hpp"

#include "kernels/simd.hpp"

namespace sf {
namespace {

constexpr int kTileRows = 6, kTileVectors = kRegisters / 8;
constexpr Index kPanelWidth = kTileVectors * kLanes;

template <int kRows, int kVectors>
SF_INLINE void multiply_tile(const Product& p, Index row, Index column, const float* right) {
  const float* left = p.left + row * p.left_pitch;
  const Index left_pitch = p.left_pitch, right_pitch = p.right_pitch, pitch = p.product_pitch;
  float* product = p.product + row * pitch + column;
  Floats sums[kRows][kVectors];
  SF_UNROLL
  for (int r = 0; r < kRows; ++r) {
    SF_UNROLL
    for (int v = 0; v < kVectors; ++v) sums[r][v] = Floats(0.0f);
  }
  if (p.addend) {
    SF_UNROLL
    for (int r = 0; r < kRows; ++r) {
      SF_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        sums[r][v] = load(p.addend + (row + r) * p.addend_pitch + column + v * kLanes);
        if (v * kLanes % kMaxLanes == 0) prefetch(product + r * pitch + v * kLanes);
      }
    }
  }
  const float* end = left + p.depth;
  do {
    Floats weights[kVectors];
    SF_UNROLL
    for (int v = 0; v < kVectors; ++v) weights[v] = in_register(load(right + v * kLanes));
    SF_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const Floats value(left[r * left_pitch]);
      SF_UNROLL
      for (int v = 0; v < kVectors; ++v) sums[r][v] = simd::fma(value, weights[v], sums[r][v]);
    }
    right += right_pitch;
  } while (++left < end);
  SF_UNROLL
  for (int r = 0; r < kRows; ++r) {
    SF_UNROLL
    for (int v = 0; v < kVectors; ++v) store(product + r * pitch + v * kLanes, sums[r][v]);
  }
}

template <int kVectors>
void multiply_panel(const Product& p, Index column, const float* right) {
  Index row = 0;
  for (; row + kTileRows <= p.rows; row += kTileRows) {
    multiply_tile<kTileRows, kVectors>(p, row, column, right);
  }
  if (row == p.rows) return;
  with_constant<kTileRows - 1>(
      p.rows - row, [&](auto rows) { multiply_tile<rows(), kVectors>(p, row, column, right); });
}

void multiply(const Product& p) {
  const float* right = p.right;
  for (Index column = 0; column < p.columns; column += kPanelWidth, right += p.panel_stride) {
    with_constant<kTileVectors>((p.columns - column + kLanes - 1) / kLanes,
                                [&](auto vectors) { multiply_panel<vectors()>(p, column, right); });
  }
}

}  // namespace

SF_DEFINE_KERNELS(MatrixKernels, kPanelWidth, multiply)

}  // namespace sf
