#include "kernels/coding.hpp"

#include <cfloat>

#include "kernels/tails.hpp"

namespace sf {
namespace {

SF_INLINE float square_root(float value) { return simd::sqrt(Floats(value)).get(0); }

// Sums the values minus the first of them: equal values then have no variance at all, and a large
// mean does not cancel a small one.
class VarianceSums {
 public:
  explicit VarianceSums(float first) : first_(first) {}

  template <class Lanes>
  SF_INLINE void add(Floats values, Lanes lanes) {
    const Floats steps = keep_first(values - Floats(first_), lanes);
    // Two chains of sums, taken in turn, hide the latency of each.
    const Floats sum = sums_[0] + steps, square = simd::fma(steps, steps, squares_[0]);
    sums_[0] = sums_[1], sums_[1] = sum;
    squares_[0] = squares_[1], squares_[1] = square;
  }

  SF_INLINE MeanAndVariance of(Index count) const {
    const float mean = simd::reduce_add(sums_[0] + sums_[1]) / count;
    const float square = simd::reduce_add(squares_[0] + squares_[1]) / count;
    return {first_ + mean, greater(square - mean * mean, 0.0f)};
  }

 private:
  float first_;
  Floats sums_[2] = {Floats(0.0f), Floats(0.0f)}, squares_[2] = {Floats(0.0f), Floats(0.0f)};
};

void normalize(float* patches, Index count, Index size, float floor, float* gains) {
  for (float* patch = patches; patch < patches + count * size; patch += size) {
    VarianceSums sums(*patch);
    sweep(size, [&](Index i, auto lanes) { sums.add(load(patch + i, lanes), lanes); });
    const MeanAndVariance spread = sums.of(size);
    *gains = 1 / square_root(spread.variance + floor);
    const Floats mean(spread.mean), gain(*gains++);
    sweep(size, [&](Index i, auto lanes) {
      store(patch + i, (load(patch + i, lanes) - mean) * gain, lanes);
    });
  }
}

void patch_gains(const float* pixels, const Index* offsets, Index size, Index count, float floor,
                 float* gains) {
  const Floats zero(0.0f), share(1.0f / size);
  for (Index x = 0; x < count; x += kLanes) {
    const Floats first = load(pixels + x);  // as in VarianceSums
    Floats sum = zero, squares = zero;
    for (Index i = 1; i < size; ++i) {
      const Floats step = load(pixels + x + offsets[i]) - first;
      sum += step;
      squares = simd::fma(step, step, squares);
    }
    const Floats mean = sum * share, variance = simd::max(squares * share - mean * mean, zero);
    store(gains + x, Floats(1.0f) / simd::sqrt(variance + Floats(floor)));
  }
}

float squared_norm(const float* values, Index count) {
  Floats total(0.0f);
  sweep(count, [&](Index i, auto lanes) {
    const Floats x = load(values + i, lanes);
    total = simd::fma(x, x, total);
  });
  return simd::reduce_add(total);
}

Index argmin(const float* values, Index count) {
  Floats lowest(FLT_MAX);
  sweep(count, [&](Index i, auto lanes) {
    lowest = simd::min(lowest, keep_first(load(values + i, lanes), lanes, FLT_MAX));
  });
  const float wanted = simd::reduce_min(lowest);
  Index i = 0;
  while (i + kLanes < count && simd::none(load(values + i) == Floats(wanted))) i += kLanes;
  while (i + 1 < count && values[i] != wanted) ++i;
  return i;
}

MeanAndVariance rectify(float* responses, Index count, float slope) {
  VarianceSums sums(greater(*responses, *responses * slope));
  sweep(count, [&](Index i, auto lanes) {
    const Floats response = load(responses + i, lanes);
    const Floats code = simd::max(response, response * Floats(slope));
    store(responses + i, code, lanes);
    sums.add(code, lanes);
  });
  return sums.of(count);
}

void split(float* responses, Index rows, Index pitch, Index count, float threshold) {
  const Floats zero(0.0f), shift(-threshold);
  for (Index row = 0; row < rows; ++row, responses += pitch) {
    sweep(count, [&](Index i, auto lanes) {
      const Floats response = load(responses + i, lanes);
      store(responses + i, simd::max(shift + response, zero), lanes);
      store(responses + count + i, simd::max(shift - response, zero), lanes);
    });
  }
}

void triangle(float* responses, Index count, float squared_norm) {
  const Floats zero(0.0f);
  Floats total(0.0f);
  sweep(count, [&](Index i, auto lanes) {
    const Floats squared = load(responses + i, lanes) + Floats(squared_norm);
    const Floats distance = simd::sqrt(simd::max(squared, zero));
    store(responses + i, distance, lanes);
    total += keep_first(distance, lanes);
  });
  const Floats mean(simd::reduce_add(total) / count);
  sweep(count, [&](Index i, auto lanes) {
    store(responses + i, simd::max(mean - load(responses + i, lanes), zero), lanes);
  });
}

// The care that xsimd's sincos takes over huge angles and last bits would be wasted here. With
// x = a - pi round(a / pi), both are Taylor series on [-pi/2, pi/2], to within 1e-6, and a sign.
void cosine(float* responses, Index count, float squared_norm) {
  constexpr float kPi = 3.14159265358979f;
  constexpr float kCosine[] = {-1 / 3628800.f, 1 / 40320.f, -1 / 720.f, 1 / 24.f, -1 / 2.f, 1};
  constexpr float kSine[] = {-1 / 39916800.f, 1 / 362880.f, -1 / 5040.f, 1 / 120.f, -1 / 6.f, 1};
  const float norm = square_root(squared_norm);
  const Floats to_half_turns(norm > 0 ? 1 / (kPi * norm) : 0);
  sweep(count, [&](Index i, auto lanes) {
    const Floats half_turns = load(responses + i, lanes) * to_half_turns;
    const Ints whole = simd::nearbyint_as_int(half_turns);
    const Floats x = (half_turns - simd::to_float(whole)) * Floats(kPi), square = x * x;
    const Floats signed_norm = Floats(norm) ^ simd::bitwise_cast<float>(whole << 31);
    Floats cosines(kCosine[0]), sines(kSine[0]);
    SF_UNROLL
    for (int term = 1; term < 6; ++term) {
      cosines = simd::fma(cosines, square, Floats(kCosine[term]));
      sines = simd::fma(sines, square, Floats(kSine[term]));
    }
    store(responses + i, cosines * signed_norm, lanes);
    store(responses + count + i, sines * x * signed_norm, lanes);
  });
}

}  // namespace

SF_DEFINE_KERNELS(CodingKernels, normalize, patch_gains, squared_norm, argmin, rectify, split,
                  triangle, cosine)

}  // namespace sf
