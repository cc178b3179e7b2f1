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

}  // namespace

SF_DEFINE_KERNELS(ConvolutionKernels, kLanes, subtract, take_steps, run_taps<float, MapOutput>,
                  run_taps<float, BitOutput>)

}  // namespace sf
