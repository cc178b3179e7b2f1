#include "kernels/totals.hpp"

#include "kernels/tails.hpp"

namespace sf {
namespace {

void subtract(float* values, const float* others, Index count) {
  sweep(count, [&](Index i, auto lanes) {
    store(values + i, load(values + i, lanes) - load(others + i, lanes), lanes);
  });
}

void add(const float* __restrict values, Index count, bool overwrite, double* __restrict totals) {
  if (overwrite) {
    for (Index i = 0; i < count; ++i) totals[i] = values[i];
  } else {
    for (Index i = 0; i < count; ++i) totals[i] += values[i];
  }
}

void raise_maxima(const double* __restrict values, Index count, double gain,
                  double* __restrict maxima) {
  for (Index i = 0; i < count; ++i) maxima[i] = greater(maxima[i], values[i] * gain);
}

}  // namespace

SF_DEFINE_KERNELS(TotalKernels, subtract, add, raise_maxima)

}  // namespace sf
