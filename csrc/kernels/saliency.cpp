#include "kernels/saliency.hpp"

#include <cfloat>

#include "kernels/simd.hpp"

namespace sf {
namespace {

constexpr float kMaxSum = 0x1p31f;

// Stops the compiler from working out every tap's address ahead, and running out of registers.
SF_INLINE const float* opaque(const float* pointer) {
#if defined(__GNUC__)
  asm("" : "+r"(pointer));
#endif
  return pointer;
}

// Patch p against vector v and patch p + 1 against vector v + 1 share all pairs of pixels but one.
// A diagonal of such terms is made from the pairs that all share, and the few at either end.
template <int kLength, int kRows>
SF_INLINE void step_tile(const RowStep& step, Index row, Index patch, Index vector) {
  constexpr int kParts = 2 * kLength - 1;
  Floats parts[kParts][kRows];
  SF_UNROLL
  for (int part = 0; part < kParts; ++part) {
    SF_UNROLL
    for (int r = 0; r < kRows; ++r) parts[part][r] = Floats(0.0f);
  }
  const float *own = step.own + patch, *others = step.others + vector * step.pitch + row * kLanes;
  for (Index c = 0; c < step.channels;
       ++c, own += step.own_plane_stride, others += step.plane_stride) {
    const float* column = others;
    SF_UNROLL
    for (int tap = 0; tap < kPatchSide + kLength - 1; ++tap, column = opaque(column + step.pitch)) {
      const int part = lesser(tap, kLength - 1) + greater(tap + 1 - int(kPatchSide), 0);
      const Floats pixel(own[tap]);
      SF_UNROLL
      for (int r = 0; r < kRows; ++r) {
        const Floats difference = pixel - load(column + r * kLanes);
        parts[part][r] = simd::fma(difference, difference, parts[part][r]);
      }
    }
  }
  SF_UNROLL
  for (int i = 0; i < kLength; ++i) {
    SF_UNROLL
    for (int r = 0; r < kRows; ++r) {
      Floats sum = parts[i][r];
      SF_UNROLL
      for (int part = 1; part < kLength; ++part) sum += parts[i + part][r];
      const Index at =
          (patch + i) * step.patch_stride + (row + r) * step.width + (vector + i) * kLanes;
      const Ints term = simd::nearbyint_as_int(sum);
      store(step.sums + at, load(step.sums + at) + term - load(step.terms + at));
      store(step.terms + at, term);
    }
  }
}

template <int kLength>
void step_diagonal(const RowStep step, Index first, Index end, Index patch, Index vector) {
  constexpr int kTileRows = lesser((kRegisters - 2) / (2 * kLength - 1), 8);
  for (; first < end; first += kTileRows) {
    with_constant<kTileRows>(
        end - first, [&](auto rows) { step_tile<kLength, rows()>(step, first, patch, vector); });
  }
}

void step_down(const RowStep& step) {
  // This many rows stay in the L1 cache while every diagonal reads them.
  const Index vectors = step.width / kLanes;
  const Index band =
      greater<Index>(6000 / (step.channels * (vectors + kPatchSide) * kLanes) / 8 * 8, 8);
  for (Index row = 0; row < step.rows; row += band) {
    for (Index diagonal = 1 - kPatchesPerGroup; diagonal < vectors; ++diagonal) {
      const Index patch = greater<Index>(-diagonal, 0), vector = patch + diagonal;
      with_constant<kPatchesPerGroup>(
          lesser(kPatchesPerGroup - patch, vectors - vector), [&](auto length) {
            step_diagonal<length()>(step, row, lesser(row + band, step.rows), patch, vector);
          });
    }
  }
}

Index keep_within(const Distances& distances, float bound, float* kept) {
  const std::int32_t* sums = distances.sums;
  const float* weights = distances.weights;
  Index count = 0;
  for (Index i = 0, end = distances.count; i < end; i += kLanes) {
    const Floats squares = simd::to_float(load(sums + i)) * load(weights + i);
    const Floats flags = simd::select(squares <= Floats(bound), Floats(1.0f), Floats(0.0f));
    count += store_where(simd::bitwise_cast<std::int32_t>(flags),
                         simd::bitwise_cast<std::int32_t>(squares), kept + count);
  }
  store(kept + count, Floats(FLT_MAX));
  return count;
}

SF_INLINE Index count_within(const float* values, Index count, float bound) {
  Index within = 0;
  for (Index i = 0; i < count; i += kLanes)
    within += simd::count(load(values + i) <= Floats(bound));
  return within;
}

float sum_nearest(const Distances& distances, Index k, float* bound, float* kept) {
  float high = *bound * 1.3f, low = 0;
  Index count = keep_within(distances, high, kept), below = 0;
  for (float growth = 2; count < k && high < kMaxSum; growth *= growth) {
    low = high, below = count;
    high = lesser(high * growth + 1, kMaxSum);
    count = keep_within(distances, high, kept);
  }

  // Narrows the bounds until exactly k distances are within them, or the undecided ones are nearly
  // equal.
  Index within = count;
  for (int round = 0; within > k && high - low > 1e-6f * high; ++round) {
    // Narrowing would never arrive at zero, which flat regions give.
    if (round == 4 && low == 0 && count_within(kept, count, 0) >= k) return *bound = 0;
    const float share = round < 8 ? (k + 0.5f - below) / (within + 1 - below) : 0.5f;
    const float between = low + (high - low) * lesser(greater(share, 0.1f), 0.9f);
    const float middle = round == 0 && low < *bound && *bound < high ? *bound : between;
    const Index found = count_within(kept, count, middle);
    const bool enough = found >= k;
    high = enough ? middle : high, within = enough ? found : within;
    low = enough ? low : middle, below = enough ? below : found;
  }
  // Ties are counted separately: subtracting thousands of them from a sum would round badly.
  const Floats summed(within > k ? low : high);
  Floats total(0.0f);
  Index taken = 0;
  for (Index i = 0; i < count; i += kLanes) {
    const Floats squares = load(kept + i);
    total += simd::select(squares <= summed, simd::sqrt(squares), Floats(0.0f));
    taken += simd::count(squares <= summed);
  }
  *bound = high;
  return simd::reduce_add(total) + (k - taken) * simd::sqrt(Floats(high)).get(0);
}

}  // namespace

SF_DEFINE_KERNELS(SaliencyKernels, kLanes, step_down, sum_nearest)

}  // namespace sf
