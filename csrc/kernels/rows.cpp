#include "kernels/rows.hpp"

#include "kernels/tails.hpp"

namespace sf {
namespace {

void transfer(const float* from, Index count, bool root, bool add, float* to) {
  sweep(count, [&](Index i, auto lanes) {
    Floats values = load(from + i, lanes);
    if (root) values = simd::sqrt(simd::abs(values)) | simd::bitofsign(values);
    store(to + i, add ? load(to + i, lanes) + values : values, lanes);
  });
}

void transpose(const float* from, Index rows, Index count, Index from_pitch, bool add, float* to,
               Index pitch) {
  sweep(rows, [&](Index top, auto lanes) {
    for (Index left = 0; left < count; left += kLanes) {
      Floats square[kLanes];
      SF_UNROLL
      for (Index i = 0; i < kLanes; ++i)
        square[i] = load(from + lesser(top + i, rows - 1) * from_pitch + left);
      simd::transpose(square, square + kLanes);
      for (Index i = 0; i < lesser(kLanes, count - left); ++i) {
        float* row = to + (left + i) * pitch + top;
        store(row, add ? load(row, lanes) + square[i] : square[i], lanes);
      }
    }
  });
}

void weigh(const float* from, const Index* starts, const float* weights, Index rows, Index count,
           float* to, Index pitch) {
  for (Index row = 0; row < rows; ++row, to += pitch) {
    const float* values = from + starts[row];
    const Floats weight(weights[row]);
    sweep(count,
          [&](Index i, auto lanes) { store(to + i, load(values + i, lanes) * weight, lanes); });
  }
}

float narrow(const float* values, Index count, std::int8_t* to) {
  Floats peaks(1e-30f);
  sweep(count,
        [&](Index i, auto lanes) { peaks = simd::max(peaks, simd::abs(load(values + i, lanes))); });
  const float step = simd::reduce_max(peaks) / 127;
  const Floats gain(1 / step);
  sweep(count, [&](Index i, auto lanes) {
    std::int32_t wide[kLanes];
    std::int8_t bytes[kLanes];
    store(wide, simd::nearbyint_as_int(load(values + i, lanes) * gain));
    convert<kLanes>(wide, bytes);
    std::memcpy(to + i, bytes, lanes);
  });
  return step;
}

void widen(const std::int8_t* bytes, Index count, float step, const std::int8_t* next, float* to) {
  prefetch_ahead(next, count, 0);
  cover<kLanes>(
      count,
      [&](Index i) {
        float values[kLanes];
        convert<kLanes>(bytes + i, values);
        store(to + i, load(values) * Floats(step));
      },
      [&](Index i) { to[i] = bytes[i] * step; });
}

}  // namespace

SF_DEFINE_KERNELS(RowKernels, transfer, transpose, weigh, narrow, widen)

}  // namespace sf
