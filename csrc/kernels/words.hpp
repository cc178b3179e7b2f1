// Correlation in 8-bit integers. A word holds four neighbouring steps between pixels, each plus
// 128, and one instruction multiplies it by a word of four weights.
#pragma once

#include "kernels/convolution.hpp"

namespace sf {

// Two products of larger weights could overflow the 16 bits in which older CPUs add them.
constexpr int kMaxByteWeight = 64;

struct WordKernels {
  // The largest step to the right or down. The count is rounded up to whole vectors.
  float (*largest_step)(const float* plane, Index pitch, Index count);
  void (*round)(const float* plane, Positions positions, float gain, std::int32_t* levels);
  // Each word gets the four steps of `stride` that start `offset` from it in `levels`.
  void (*pack)(const std::int32_t* levels, Index offset, Index stride, Positions positions,
               std::int32_t* words);
  // After the taps' weights comes one more row: where each filter's sum starts.
  void (*words_to_maps)(Taps<std::int32_t> pass, Positions positions, MapOutput output);
  void (*words_to_bits)(Taps<std::int32_t> pass, Positions positions, BitOutput output);
};
SF_DECLARE_KERNELS(WordKernels);
template <>
const WordKernels& table_for<WordKernels, Isa::avx512_vnni>();

}  // namespace sf
