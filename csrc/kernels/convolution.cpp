#include "kernels/convolution.hpp"

#include "kernels/tap_tiles.hpp"

namespace sf {
namespace {

void subtract(const float* a, const float* b, float* difference, Index count) {
  SF_UNROLL_BY(4)
  for (Index i = 0; i < count; i += kLanes) store(difference + i, load(a + i) - load(b + i));
}

void take_steps(const float* plane, Index pitch, float* right, float* down, Index count) {
  SF_UNROLL_BY(2)
  for (Index i = 0; i < count; i += kLanes) {
    const Floats here = in_register(load(plane + i));
    store(right + i, load(plane + i + 1) - here);
    store(down + i, load(plane + i + pitch) - here);
  }
}

void window_maxima(const float* plane, Index stride, Index length, float gain,
                   const std::uint32_t* mask, float* maxima, Index count) {
  for (Index i = 0; i < count; i += 2 * kLanes) {
    Floats first = simd::abs(load(plane + i)), second = simd::abs(load(plane + i + kLanes));
    for (Index k = 1; k < length; ++k) {
      first = simd::max(first, simd::abs(load(plane + i + k * stride)));
      second = simd::max(second, simd::abs(load(plane + i + k * stride + kLanes)));
    }
    store(maxima + i, first * gain & simd::bitwise_cast<float>(load(mask + i)));
    store(maxima + i + kLanes, second * gain & simd::bitwise_cast<float>(load(mask + i + kLanes)));
  }
}

}  // namespace

SF_DEFINE_KERNELS(ConvolutionKernels, kLanes, subtract, take_steps, window_maxima,
                  run_taps<float, MapOutput>, run_taps<float, BitOutput>)

}  // namespace sf
