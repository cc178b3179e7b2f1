// The products of a slab whose rows are available as lists of columns and values.
#pragma once

#include "drivers/linear/features.hpp"

namespace sf {

class SparseReader : public SlabReader {
 public:
  void open(Index slab, RowIndices rows, Panels panels) override {
    slab_ = slab, rows_ = rows, panels_ = panels;
  }

  void score(const void* untyped, float* scores) override {
    const auto* weights = static_cast<const float*>(untyped);
    for (Index i = 0; i < Index(rows_.size()); ++i) {
      panels_.kernels().score_sparse(row(i), weights, scores + i * panels_.width);
    }
  }

  void add(const float* coefficients, float* weights) override {
    for (Index i = 0; i < Index(rows_.size()); ++i) {
      panels_.kernels().add_sparse(row(i), coefficients + i * panels_.width, weights);
    }
  }

  double squared_norm(Index i) override {
    const SparseRow entries = row(i);
    return kernels<LinearKernels>().sum_of_squares(entries.values, entries.size);
  }

 protected:
  virtual SparseRow row(Index i) = 0;

  Index slab_ = 0;
  RowIndices rows_;
  Panels panels_{};
};

}  // namespace sf
