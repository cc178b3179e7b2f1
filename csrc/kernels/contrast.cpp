#include "kernels/contrast.hpp"

#include "kernels/tails.hpp"

namespace sf {
namespace {

constexpr int kMapsPerPass = 4;
// Runs are too short for the hardware prefetcher.
constexpr Index kMapsAhead = 2;

// Sums are of each map minus the first, so that equal maps have no variance at all.
void mean_and_variance(const MapRun& run, float* means, float* variances) {
  alignas(64) float sums[kContrastRun], squares[kContrastRun];
  const float* first = run.values;
  const Index count = run.count, stride = run.map_stride;
  sweep(count,
        [&](Index i, auto) { store(sums + i, Floats(0.0f)), store(squares + i, Floats(0.0f)); });
  for (Index map = 1; map < run.maps; map += kMapsPerPass) {
    with_constant<kMapsPerPass>(run.maps - map, [&](auto maps) {
      const float* values = first + map * stride;
      sweep(count, [&](Index i, auto lanes) {
        const Floats base = load(first + i, lanes);
        Floats sum = load(sums + i), square = load(squares + i);
        SF_UNROLL
        for (int m = 0; m < maps; ++m) {
          const Floats step = load(values + m * stride + i, lanes) - base;
          prefetch_ahead(values + m * stride + i, 1, kMapsPerPass * stride * sizeof(float));
          sum += step;
          square = simd::fma(step, step, square);
        }
        store(sums + i, sum), store(squares + i, square);
      });
    });
  }
  const Floats share(1.0f / run.maps);
  sweep(count, [&](Index i, auto lanes) {
    const Floats mean = load(sums + i) * share;
    store(means + i, load(first + i, lanes) + mean, lanes);
    store(variances + i, simd::fnma(mean, mean, load(squares + i) * share), lanes);
  });
}

void shift(float* values, Index count, float shift) {
  sweep(count, [&](Index i, auto lanes) {
    store(values + i, load(values + i, lanes) - Floats(shift), lanes);
  });
}

void energies(const float* means, const float* rescaling, Index count, float* local_means,
              float* variances) {
  sweep(count, [&](Index i, auto lanes) {
    const Floats local = load(local_means + i, lanes) * load(rescaling + i, lanes);
    const Floats step = load(means + i, lanes) - local;
    store(local_means + i, local, lanes);
    store(variances + i, simd::fma(step, step, load(variances + i, lanes)), lanes);
  });
}

float deviations(const float* rescaling, Index count, float* energies) {
  Floats total(0.0f);
  sweep(count, [&](Index i, auto lanes) {
    const Floats energy = load(energies + i, lanes) * load(rescaling + i, lanes);
    const Floats deviation = simd::sqrt(simd::max(energy, Floats(0.0f)));
    store(energies + i, deviation, lanes);
    total += deviation;
  });
  return simd::reduce_add(total);
}

void gains(float* deviations, Index count, float floor) {
  const Floats numerator(floor > 0 ? 1.0f : 0.0f), min_divisor(floor > 0 ? floor : 1.0f);
  sweep(count, [&](Index i, auto lanes) {
    store(deviations + i, numerator / simd::max(load(deviations + i, lanes), min_divisor), lanes);
  });
}

void apply(const MapRun& run, const float* offsets, const float* gains, float* to) {
  for (Index map = 0; map < run.maps; ++map, to += run.map_stride) {
    const float* values = run.values + map * run.map_stride;
    sweep(run.count, [&](Index i, auto lanes) {
      prefetch_ahead(values + i, 1, kMapsAhead * run.map_stride * sizeof(float));
      prefetch_ahead(to + i, 1, kMapsAhead * run.map_stride * sizeof(float));
      const Floats centred = load(values + i, lanes) - load(offsets + i, lanes);
      store(to + i, centred * load(gains + i, lanes), lanes);
    });
  }
}

}  // namespace

SF_DEFINE_KERNELS(ContrastKernels, mean_and_variance, shift, energies, deviations, gains, apply)

}  // namespace sf
