// Loop tails for sums and in-place updates, which `cover` cannot serve as they are not safe to
// repeat. Only kernel sources include this.
#pragma once

#include "kernels/simd.hpp"

namespace sf {
namespace {

// A count of lanes that is known to be all of them.
using AllLanes = std::integral_constant<Index, kLanes>;

SF_INLINE Ints lane_numbers() {
  static constexpr std::int32_t kNumbers[kMaxLanes] = {0, 1, 2,  3,  4,  5,  6,  7,
                                                       8, 9, 10, 11, 12, 13, 14, 15};
  return load(kNumbers);
}

// Replaces the lanes from `count` on.
SF_INLINE Floats keep_first(Floats values, AllLanes, float = 0) { return values; }
SF_INLINE Floats keep_first(Floats values, Index count, float others = 0) {
  const auto kept = simd::batch_bool_cast<float>(lane_numbers() < Ints(std::int32_t(count)));
  return simd::select(kept, values, Floats(others));
}

// Reads `count` floats and no more. The other lanes are zero.
SF_INLINE Floats load(const float* from, AllLanes) { return load(from); }
SF_INLINE Floats load(const float* from, Index count) {
#if XSIMD_WITH_AVX512F
  return _mm512_maskz_loadu_ps(_bzhi_u32(~0u, count), from);
#elif XSIMD_WITH_AVX2
  return _mm256_maskload_ps(from, lane_numbers() < Ints(std::int32_t(count)));
#else
  // Going through an array would wait for its stores.
  static_assert(kLanes == 4);
  const auto lane = [&](Index i) { return i < count ? from[i] : 0.0f; };
  return Floats(lane(0), lane(1), lane(2), lane(3));
#endif
}

SF_INLINE void store(float* to, Floats values, AllLanes) { store(to, values); }
SF_INLINE void store(float* to, Floats values, Index count) {
#if XSIMD_WITH_AVX512F
  _mm512_mask_storeu_ps(to, _bzhi_u32(~0u, count), values);
#else
  float lanes[kLanes];
  store(lanes, values);
  // Pieces of fixed sizes, as a call to memcpy would spill every vector register.
  Index done = 0;
  SF_UNROLL
  for (Index piece = kLanes; piece > 0; piece /= 2) {
    if (count & piece) std::memcpy(to + done, lanes + done, piece * sizeof(float)), done += piece;
  }
#endif
}

// Calls `body(i, lanes)` for each vector of [0, count); only the last may have fewer than all.
template <class Body>
SF_INLINE void sweep(Index count, Body body) {
  Index i = 0;
  for (; i + kLanes <= count; i += kLanes) body(i, AllLanes());
  if (i < count) body(i, count - i);
}

}  // namespace
}  // namespace sf
