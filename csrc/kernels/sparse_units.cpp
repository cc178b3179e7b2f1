#include "kernels/sparse_units.hpp"

#include "kernels/tails.hpp"

namespace sf {
namespace {

constexpr int kTileVectors = kRegisters * 7 / 16;

// Calls `body(column, vectors)` for slices of a row that fit in the registers twice over.
template <class Body>
SF_INLINE void for_each_slice(Index width, Body body) {
  for (Index column = 0; column < width; column += kTileVectors * kLanes) {
    with_constant<kTileVectors>((width - column) / kLanes,
                                [&](auto vectors) { body(column, vectors); });
  }
}

Index list_positive(const float* responses, Index count, Index pitch, std::int32_t* rows,
                    float* values, double* sum) {
  Ints starts = lane_numbers() * Ints(std::int32_t(pitch));
  Floats total(0.0f);
  Index listed = 0;
  sweep(count, [&](Index i, auto lanes) {
    const Floats response = load(responses + i, lanes);
    const Floats positive = simd::select(response > Floats(0.0f), response, Floats(0.0f));
    const Ints bits = simd::bitwise_cast<std::int32_t>(positive);
    store_where(bits, starts, rows + listed);
    listed += store_where(bits, bits, values + listed);
    total += positive;
    starts += Ints(std::int32_t(kLanes * pitch));
  });
  *sum += simd::reduce_add(total);
  return listed;
}

void scatter(Activations activations, const float* vector, Index width, float* matrix) {
  for_each_slice(width, [&](Index column, auto vectors) {
    Floats factors[vectors()];
    SF_UNROLL
    for (int v = 0; v < vectors; ++v) factors[v] = load(vector + column + v * kLanes);
    for (Index i = 0; i < activations.count; ++i) {
      float* row = matrix + activations.rows[i] + column;
      const Floats value(activations.values[i]);
      SF_UNROLL
      for (int v = 0; v < vectors; ++v) {
        store(row + v * kLanes, simd::fma(value, factors[v], load(row + v * kLanes)));
      }
    }
  });
}

template <bool kProjects>
void gather_rows(Activations activations, const float* matrix, Index width, float* vector,
                 const float* other, float offset, float* products) {
  for_each_slice(width, [&](Index column, auto vectors) {
    Floats sums[vectors()], factors[vectors()];
    SF_UNROLL
    for (int v = 0; v < vectors; ++v) {
      sums[v] = Floats(0.0f);
      if constexpr (kProjects) factors[v] = load(other + column + v * kLanes);
    }
    for (Index i = 0; i < activations.count; ++i) {
      const float* row = matrix + activations.rows[i] + column;
      const Floats value(activations.values[i]);
      Floats product(0.0f);
      SF_UNROLL
      for (int v = 0; v < vectors; ++v) {
        const Floats x = in_register(load(row + v * kLanes));
        sums[v] = simd::fma(value, x, sums[v]);
        if constexpr (kProjects) product = simd::fma(factors[v], x, product);
      }
      if constexpr (kProjects)
        products[i] = (column ? products[i] : offset) + simd::reduce_add(product);
    }
    SF_UNROLL
    for (int v = 0; v < vectors; ++v) {
      store(vector + column + v * kLanes, load(vector + column + v * kLanes) + sums[v]);
    }
  });
}

void gather(Activations activations, const float* matrix, Index width, float* vector) {
  gather_rows<false>(activations, matrix, width, vector, nullptr, 0, nullptr);
}

}  // namespace

SF_DEFINE_KERNELS(SparseUnitKernels, list_positive, scatter, gather, gather_rows<true>)

}  // namespace sf
