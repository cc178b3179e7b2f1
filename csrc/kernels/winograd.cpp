#include "kernels/winograd.hpp"

#include "kernels/winograd_rows.hpp"

namespace sf {
namespace {

void prepare(const Strip& strip, Index position) {
  for (Index row = 0; row < strip.rows; ++row) {
    prefetch_ahead(strip.responses + (row * strip.row_stride + position) * strip.pitch,
                   strip.filters * sizeof(float), 0);
  }
}

template <int kRows>
void finish_rows(const Strip strip) {
  for (Index position = 0; position < strip.positions; ++position) {
    Floats gains[kRows];
    SF_UNROLL
    for (int i = 0; i < kRows; ++i) gains[i] = Floats(strip.gains[i * strip.row_stride + position]);
    for (Index filter = 0; filter < strip.filters; filter += kLanes) {
      const float* products = strip.products + position * strip.product_pitch + filter;
      const Floats bias = load(strip.biases + filter);
      for_each_row<kRows>(products, strip.point_stride, [&](int i, Floats row) SF_INLINE_LAMBDA {
        store(strip.responses + (i * strip.row_stride + position) * strip.pitch + filter,
              simd::fma(row, gains[i], bias));
      });
    }
  }
}

void finish(const Strip& strip) {
  with_constant<kPoints - 1>(strip.rows, [&](auto rows) { finish_rows<rows()>(strip); });
}

}  // namespace

SF_DEFINE_KERNELS(WinogradKernels, prepare, finish)

}  // namespace sf
