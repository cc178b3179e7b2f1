// The soft threshold, alone and fused into one step of accelerated shrinkage (FISTA).
#pragma once

#include "kernels/isa.hpp"

namespace sf {

template <class T>
struct ShrinkStep {
  T* codes;          // the iterate, replaced by the next
  T* ahead;          // the extrapolated point, replaced by the next
  const T* descent;  // minus the gradient of the smooth loss at `ahead`
  const T* weights;
  T step, alpha, ridge, momentum;
};

template <class T>
struct ShrinkKernels {
  // out = sign(x) max(|x| - threshold * weights, 0). `weights` may be null, and `out` may be `x`.
  // Returns whether every weight is finite and not negative.
  bool (*soft_threshold)(const T* x, const T* weights, T threshold, Index count, T* out);

  // Returns (ahead - next) . (next - codes), which is positive when the momentum points uphill.
  T (*step)(const ShrinkStep<T>& step, Index count);
};
SF_DECLARE_KERNELS(ShrinkKernels<float>);
SF_DECLARE_KERNELS(ShrinkKernels<double>);

}  // namespace sf
