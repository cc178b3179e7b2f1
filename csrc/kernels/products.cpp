#include "kernels/products.hpp"

#include "kernels/simd.hpp"

namespace sf {
namespace {

constexpr Index kDoubleLanes = Doubles::size;
constexpr int kTileLeft = kRegisters == 32 ? 5 : 3;
constexpr int kTileRight = (kRegisters - 1) / kTileLeft - 1;

template <int kLeft, int kRight>
void add_tile(const double* planes, Offsets anchors, const Index* left, const Index* right,
              double* sums, Index sum_pitch) {
  Doubles tile[kLeft][kRight];
  SF_UNROLL
  for (int a = 0; a < kLeft; ++a) {
    SF_UNROLL
    for (int b = 0; b < kRight; ++b) tile[a][b] = load(sums + a * sum_pitch + b * kDoubleLanes);
  }
  for (Index i = 0; i < anchors.count; ++i) {
    const double* anchor = planes + anchors.values[i];
    Doubles factors[kLeft];
    SF_UNROLL
    for (int a = 0; a < kLeft; ++a) factors[a] = in_register(load(anchor + left[a]));
    SF_UNROLL
    for (int b = 0; b < kRight; ++b) {
      const Doubles other = in_register(load(anchor + right[b]));
      SF_UNROLL
      for (int a = 0; a < kLeft; ++a) tile[a][b] = simd::fma(factors[a], other, tile[a][b]);
    }
  }
  SF_UNROLL
  for (int a = 0; a < kLeft; ++a) {
    SF_UNROLL
    for (int b = 0; b < kRight; ++b) store(sums + a * sum_pitch + b * kDoubleLanes, tile[a][b]);
  }
}

// The size of the next piece, when what remains is cut into equal pieces of at most `limit`.
constexpr Index next_piece(Index remaining, Index limit) {
  const Index pieces = (remaining + limit - 1) / limit;
  return (remaining + pieces - 1) / pieces;
}

void add_products(const double* planes, Offsets anchors, Offsets left, Offsets right,
                  double* sums) {
  const Index pitch = right.count * kDoubleLanes;
  for (Index a = 0, rows; a < left.count; a += rows) {
    rows = next_piece(left.count - a, kTileLeft);
    for (Index b = 0, columns; b < right.count; b += columns) {
      columns = next_piece(right.count - b, kTileRight);
      with_constant<kTileLeft>(rows, [&](auto tile_rows) {
        with_constant<kTileRight>(columns, [&](auto tile_columns) {
          add_tile<decltype(tile_rows)::value, tile_columns()>(
              planes, anchors, left.values + a, right.values + b,
              sums + a * pitch + b * kDoubleLanes, pitch);
        });
      });
    }
  }
}

void add_values(const double* planes, Offsets anchors, double* sums) {
  Doubles total = load(sums);
  for (Index i = 0; i < anchors.count; ++i) total += load(planes + anchors.values[i]);
  store(sums, total);
}

}  // namespace

SF_DEFINE_KERNELS(ProductKernels, kDoubleLanes, add_products, add_values)

}  // namespace sf
