// Soft thresholds over whole arrays, and the momentum of accelerated shrinkage.
#pragma once

#include <algorithm>
#include <atomic>

#include "drivers/runtime/buffer.hpp"
#include "drivers/runtime/dispatch.hpp"
#include "drivers/runtime/team.hpp"
#include "kernels/shrink.hpp"

namespace sf {

// `weights` is null, or has `period` entries that repeat along x. Returns whether they are valid.
template <class T>
bool soft_threshold(const Team& team, const T* x, Index count, T threshold, const T* weights,
                    Index period, T* out) {
  constexpr Index kTask = 1 << 16, kLine = kMaxLanes * sizeof(float);
  const auto kernel = kernels<ShrinkKernels<T>>().soft_threshold;
  std::atomic<bool> valid{true};
  team.for_each(divide_up(count, kTask), 0.1 * sizeof(T) * count, [&](Index task) {
    const Index end = std::min(count, (task + 1) * kTask);
    for (Index at = task * kTask, run; at < end; at += run) {
      run = std::min(end - at, period - at % period);
      // A vector that straddles cache lines costs double, so a long run starts on a line.
      const Index past_line = reinterpret_cast<std::uintptr_t>(out + at) % kLine / sizeof(T);
      if (past_line > 0 && run > 256) run = kLine / sizeof(T) - past_line;
      const T* run_weights = weights ? weights + at % period : nullptr;
      if (!kernel(x + at, run_weights, threshold, run, out + at)) valid = false;
    }
  });
  return valid;
}

// One step on each of `rows` rows. `ages` counts a row's steps since its momentum last restarted,
// which happens when it points uphill (O'Donoghue and Candès 2015).
template <class T>
void shrink_rows(ShrinkStep<T> row, Index rows, Index width, Index weight_stride, T* ages) {
  const auto kernel = kernels<ShrinkKernels<T>>().step;
  for (Index i = 0; i < rows; ++i) {
    row.momentum = ages[i] / (ages[i] + 3);
    ages[i] = kernel(row, width) > 0 ? 0 : ages[i] + 1;
    row.codes += width;
    row.ahead += width;
    row.descent += width;
    row.weights += weight_stride;
  }
}

}  // namespace sf
