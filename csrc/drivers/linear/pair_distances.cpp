#include "drivers/linear/pair_distances.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "drivers/runtime/scratch.hpp"
#include "kernels/pairs.hpp"

namespace sf {
namespace {

constexpr double kCyclesPerTask = 1e5;

// `distance(row)` may own scratch memory, since each thread has its own copy.
template <class Distance>
void for_each_pair(const Team& team, const Features& a, Distance distance, double* distances) {
  const Index rows_per_task = Index(kCyclesPerTask / (a.cycles_per_row + 20)) + 1;
  team.run(divide_up(a.samples, rows_per_task), a.cycles_per_row * a.samples, [&] {
    return [&, distance](Index task) mutable {
      const Index end = std::min(a.samples, (task + 1) * rows_per_task);
      for (Index row = task * rows_per_task; row < end; ++row) distances[row] = distance(row);
    };
  });
}

// Expands two sparse rows into dense ones over the union of their columns.
class Aligner {
 public:
  Aligner(const SparseFeatures& a, const SparseFeatures& b)
      : a_(a), b_(b), table_(a.slab_edges[1]) {}

  Index align(Index row) {
    Index count = 0;
    for (Index slab = 0; slab < a_.slabs(); ++slab) {
      const SparseRow x = a_.piece(row, slab), y = b_.piece(row, slab);
      grow(first, count + x.size + y.size), grow(second, count + x.size + y.size);
      float* table = table_.data();
      const auto take = [&](SparseRow own, float* to) {
        for (Index i = 0; i < own.size; ++i) {
          to[i] = std::exchange(table[own.columns[i] - own.first_column], 0.0f);
        }
      };
      for (Index i = 0; i < x.size; ++i) table[x.columns[i] - x.first_column] = x.values[i];
      take(y, first.data() + count);
      std::copy_n(y.values, y.size, second.data() + count);
      // The remaining entries are in the first row only.
      take(x, first.data() + count + y.size);
      std::fill_n(second.data() + count + y.size, x.size, 0.0f);
      count += x.size + y.size;
    }
    return count;
  }

  Buffer<float> first, second;

 private:
  const SparseFeatures &a_, &b_;
  Buffer<float> table_;
};

// NaN if a row's squares overflow or underflow.
double cosine_distance(const float* a, const float* b, Index count) {
  const PairProducts sums = kernels<PairKernels>().products(a, b, count);
  const auto is_lost = [&](const float* row, double squares) {
    return squares < 1e-31 && kernels<LinearKernels>().sum_of_squares(row, count) > 0;
  };
  if (!std::isfinite(sums.aa + sums.bb) || is_lost(a, sums.aa) || is_lost(b, sums.bb)) return NAN;
  return std::clamp(1 - sums.ab / std::max(std::sqrt(sums.aa * sums.bb), 1e-300), 0.0, 2.0);
}

double distance(const float* a, const float* b, Index count, bool chi_square) {
  return (chi_square ? kernels<PairKernels>().chi_square : cosine_distance)(a, b, count);
}

}  // namespace

void pair_distances(const Team& team, const DenseFeatures& a, const DenseFeatures& b,
                    bool chi_square, double* distances) {
  const Index width = a.columns();
  const auto of_row = [&](Index row) {
    return distance(a.values + row * width, b.values + row * width, width, chi_square);
  };
  for_each_pair(team, a, of_row, distances);
}

void pair_distances(const Team& team, const SparseFeatures& a, const SparseFeatures& b,
                    bool chi_square, double* distances) {
  const auto of_row = [chi_square, rows = Aligner(a, b)](Index row) mutable {
    const Index count = rows.align(row);
    return distance(rows.first.data(), rows.second.data(), count, chi_square);
  };
  for_each_pair(team, a, of_row, distances);
}

}  // namespace sf
