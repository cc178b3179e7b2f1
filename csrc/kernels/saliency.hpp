// Distances from a few patches to all others of an image, and the sum of the smallest.
//
// A patch distance is a sum over rows, and moving both patches down a row swaps one term for
// another. Terms are rounded to integers, so that this running sum never drifts.
#pragma once

#include "kernels/isa.hpp"

namespace sf {

constexpr Index kPatchSide = 7;
// Patches that lie side by side go down the image together.
constexpr Index kPatchesPerGroup = 4;

// The other patches' columns are interleaved over a row's V vectors: lane l of vector v has column
// l V + v. With kPatchSide - 1 more such vectors, the next column is always one aligned load away.
struct RowStep {
  const float* own;     // the left end of the first patch's new row, in plain padded planes
  const float* others;  // [channel][vector][row][lane], from the first row to compare it with
  Index rows, width;    // the width is V vectors
  Index channels, own_plane_stride, pitch, plane_stride;
  // Both are [patch][rows][width], `patch_stride` apart: the terms that now leave, and the sums.
  std::int32_t *terms, *sums;
  Index patch_stride;
};

// Squared distances, each a sum times a weight. An infinite weight leaves its entry out.
struct Distances {
  const std::int32_t* sums;
  const float* weights;
  Index count;  // a multiple of the lanes
};

struct SaliencyKernels {
  Index lanes;
  void (*step)(const RowStep& step);
  // Returns the sum of the `k` smallest distances, and leaves the square of the largest of them in
  // `bound`, which comes in as a guess at it. `scratch` holds kMaxLanes more than the distances.
  float (*sum_nearest)(const Distances& distances, Index k, float* bound, float* scratch);
};
SF_DECLARE_KERNELS(SaliencyKernels);

}  // namespace sf
