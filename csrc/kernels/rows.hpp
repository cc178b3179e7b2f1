// Elementwise steps on rows of features, between the pooling and a linear model.
#pragma once

#include "kernels/isa.hpp"

namespace sf {

struct RowKernels {
  // Copies the values or, with `root`, their signed square roots. With `add`, adds them.
  void (*transfer)(const float* from, Index count, bool root, bool add, float* to);
  // Writes or adds the transpose of `rows` rows, which must be readable in whole vectors.
  void (*transpose)(const float* from, Index rows, Index count, Index from_pitch, bool add,
                    float* to, Index pitch);
  // Row i of `to` is weights[i] times the row that starts at from + starts[i].
  void (*weigh)(const float* from, const Index* starts, const float* weights, Index rows,
                Index count, float* to, Index pitch);
  // Rounds the values to multiples of one step, from -127 to 127, and returns the step.
  float (*narrow)(const float* values, Index count, std::int8_t* to);
  // The reverse. It also fetches as many bytes at `next`.
  void (*widen)(const std::int8_t* bytes, Index count, float step, const std::int8_t* next,
                float* to);
};
SF_DECLARE_KERNELS(RowKernels);

}  // namespace sf
