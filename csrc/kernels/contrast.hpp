// The steps of local contrast normalisation that treat each pixel alone.
#pragma once

#include "kernels/isa.hpp"

namespace sf {

// The maximum number of pixels for `mean_and_variance`.
constexpr Index kContrastRun = 2048;

// The same run of pixels in each of several planes.
struct MapRun {
  const float* values;
  Index maps, map_stride, count;
};

struct ContrastKernels {
  // The mean and variance of each pixel over the maps.
  void (*mean_and_variance)(const MapRun& run, float* means, float* variances);
  // values -= shift
  void (*shift)(float* values, Index count, float shift);
  // local_means *= rescaling; variances += (means - local_means)²
  void (*energies)(const float* means, const float* rescaling, Index count, float* local_means,
                   float* variances);
  // energies = sqrt(energies * rescaling). Returns their sum.
  float (*deviations)(const float* rescaling, Index count, float* energies);
  // deviations = 1 / max(deviations, floor), or 0 if both are 0.
  void (*gains)(float* deviations, Index count, float floor);
  // to = (values - offsets) * gains, laid out as the run is.
  void (*apply)(const MapRun& run, const float* offsets, const float* gains, float* to);
};
SF_DECLARE_KERNELS(ContrastKernels);

}  // namespace sf
