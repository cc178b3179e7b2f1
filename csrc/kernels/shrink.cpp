#include "kernels/shrink.hpp"

#include "kernels/simd.hpp"

namespace sf {
namespace {

// These kernels work in place, so a last step cannot overlap the one before it. The tail goes
// through a zero-padded vector instead.
template <class T, class Body>
SF_INLINE void for_each_vector(Index count, Body body) {
  constexpr Index kStep = Vector<T>::size;
  Index i = 0;
  for (; i + kStep <= count; i += kStep) {
    body([i](const T* from) { return load(from + i); },
         [i](T* to, Vector<T> values) { store(to + i, values); });
  }
  if (i == count) return;
  const std::size_t bytes = (count - i) * sizeof(T);
  body(
      [=](const T* from) {
        T padded[kStep] = {};
        std::memcpy(padded, from + i, bytes);
        return load(padded);
      },
      [=](T* to, Vector<T> values) {
        T padded[kStep];
        store(padded, values);
        std::memcpy(to + i, padded, bytes);
      });
}

template <class T>
SF_INLINE Vector<T> shrink(Vector<T> x, Vector<T> threshold) {
  return x - simd::min(simd::max(x, -threshold), threshold);
}

template <class T>
bool soft_threshold(const T* x, const T* weights, T threshold, Index count, T* out) {
  const Vector<T> zero(T(0)), one(T(1));
  auto valid = zero == zero;
  for_each_vector<T>(count, [&](auto read, auto write) {
    const Vector<T> weight = weights ? read(weights) : one;
    valid = valid & (simd::abs(weight) - weight == zero);  // NaN for an infinite weight
    write(out, shrink<T>(read(x), weight * threshold));
  });
  return simd::all(valid);
}

template <class T>
T step(const ShrinkStep<T>& arguments, Index count) {
  const ShrinkStep<T> s = arguments;
  const Vector<T> damping(1 / (1 + s.step * s.ridge));
  Vector<T> uphill(T(0));
  for_each_vector<T>(count, [&](auto read, auto write) {
    const Vector<T> ahead = read(s.ahead);
    const Vector<T> threshold = read(s.weights) * (s.step * s.alpha);
    const Vector<T> next = shrink<T>(ahead + read(s.descent) * s.step, threshold) * damping;
    const Vector<T> change = next - read(s.codes);
    uphill = simd::fma(ahead - next, change, uphill);
    write(s.codes, next);
    write(s.ahead, next + change * s.momentum);
  });
  return simd::reduce_add(uphill);
}

}  // namespace

SF_DEFINE_KERNELS(ShrinkKernels<float>, soft_threshold<float>, step<float>)
SF_DEFINE_KERNELS(ShrinkKernels<double>, soft_threshold<double>, step<double>)

}  // namespace sf
