#include "kernels/winograd.hpp"

#include "kernels/simd.hpp"

namespace sf {
namespace {

void prepare(const Strip& strip, Index position) {
  for (Index row = 0; row < strip.rows; ++row) {
    prefetch_ahead(strip.responses + (row * strip.row_stride + position) * strip.pitch,
                   strip.filters * sizeof(float), 0);
  }
}

// Row i is the sum of each product times its point to the power i.
template <int kRows>
void finish_rows(const Strip strip) {
  for (Index position = 0; position < strip.positions; ++position) {
    Floats gains[kRows];
    SF_UNROLL
    for (int i = 0; i < kRows; ++i) gains[i] = Floats(strip.gains[i * strip.row_stride + position]);
    for (Index filter = 0; filter < strip.filters; filter += kLanes) {
      const float* products = strip.products + position * strip.product_pitch + filter;
      Floats pairs[2][3];  // their sums for even powers, and their differences for odd ones
      SF_UNROLL
      for (int pair = 0; pair < 3; ++pair) {
        const Floats plus = in_register(load(products + (2 * pair + 1) * strip.point_stride));
        const Floats minus = in_register(load(products + (2 * pair + 2) * strip.point_stride));
        pairs[0][pair] = plus + minus, pairs[1][pair] = plus - minus;
      }
      const Floats bias = load(strip.biases + filter);
      SF_UNROLL
      for (int i = 0; i < kRows; ++i) {
        Floats sum = simd::fma(Floats(float(1 << i)), pairs[i % 2][1], pairs[i % 2][0]);
        sum = simd::fma(Floats(1.0f / (1 << i)), pairs[i % 2][2], sum);
        if (i == 0) sum += load(products);
        if (i == kRows - 1) sum += load(products + (kPoints - 1) * strip.point_stride);
        store(strip.responses + (i * strip.row_stride + position) * strip.pitch + filter,
              simd::fma(sum, gains[i], bias));
      }
    }
  }
}

void finish(const Strip& strip) {
  with_constant<kPoints - 1>(strip.rows, [&](auto rows) { finish_rows<rows()>(strip); });
}

}  // namespace

SF_DEFINE_KERNELS(WinogradKernels, prepare, finish)

}  // namespace sf
