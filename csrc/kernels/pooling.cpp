#include "kernels/pooling.hpp"

#include <cfloat>

#include "kernels/tails.hpp"

namespace sf {
namespace {

constexpr int kTileVectors = 8;

struct Sum {
  static constexpr float kIdentity = 0;
  static SF_INLINE Floats fold(Floats total, Floats x, Floats weight) {
    return simd::fma(x, weight, total);
  }
  static SF_INLINE float across(Floats totals) { return simd::reduce_add(totals); }
};

struct Maximum {
  static constexpr float kIdentity = -FLT_MAX;
  static SF_INLINE Floats fold(Floats total, Floats x, Floats weight) {
    return simd::max(total, x * weight);
  }
  static SF_INLINE float across(Floats totals) { return simd::reduce_max(totals); }
};

template <class Op, int kVectors, class Lanes>
SF_INLINE void fold_tile(WeightedRows rows, Index at, Lanes last_lanes, bool overwrite,
                         float* totals) {
  const auto read = [&](const float* from, int v) {
    return v + 1 < kVectors ? load(from + v * kLanes) : load(from + v * kLanes, last_lanes);
  };
  for (Index set = 0; set < rows.sets; ++set, totals += rows.total_stride) {
    Floats tile[kVectors];
    SF_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      tile[v] = overwrite ? Floats(Op::kIdentity) : read(totals + at, v);
    }
    const float* row = rows.values + set * rows.set_stride + at;
    for (Index i = 0; i < rows.count; ++i, row += rows.pitch) {
      const Floats weight(rows.weights[i]), offset(rows.offsets ? rows.offsets[i] : 0.0f);
      SF_UNROLL
      for (int v = 0; v < kVectors; ++v) tile[v] = Op::fold(tile[v], read(row, v) - offset, weight);
    }
    SF_UNROLL
    for (int v = 0; v + 1 < kVectors; ++v) store(totals + at + v * kLanes, tile[v]);
    store(totals + at + (kVectors - 1) * kLanes, tile[kVectors - 1], last_lanes);
  }
}

template <class Op>
void fold_rows(const WeightedRows& rows, bool overwrite, float* totals) {
  Index at = 0;
  for (; at + kTileVectors * kLanes <= rows.width; at += kTileVectors * kLanes) {
    fold_tile<Op, kTileVectors>(rows, at, AllLanes(), overwrite, totals);
  }
  if (at == rows.width) return;
  const Index last = rows.width - at - 1;
  with_constant<kTileVectors>(last / kLanes + 1, [&](auto vectors) {
    fold_tile<Op, vectors()>(rows, at, last % kLanes + 1, overwrite, totals);
  });
}

template <class Op>
void fold_windows(const float* rows, Index count, Index pitch, const Windows& windows,
                  float* totals) {
  for (Index row = 0; row < count; ++row) {
    for (Index w = 0; w < windows.count; ++w) {
      const float* values = rows + row * pitch + windows.starts[w];
      const float* weights = windows.weights + w * windows.length;
      Floats total(Op::kIdentity);
      sweep(windows.length, [&](Index i, auto lanes) {
        const Floats x = keep_first(load(values + i, lanes), lanes, Op::kIdentity);
        total = Op::fold(total, x, keep_first(load(weights + i, lanes), lanes, 1));
      });
      *totals++ = Op::across(total);
    }
  }
}

template <class Op>
constexpr Reduction kReduction{Op::kIdentity, fold_rows<Op>, fold_windows<Op>};

}  // namespace

SF_DEFINE_KERNELS(PoolingKernels, kReduction<Sum>, kReduction<Maximum>)

}  // namespace sf
