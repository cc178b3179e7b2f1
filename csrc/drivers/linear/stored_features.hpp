// Features that are held in memory, dense or sparse.
#pragma once

#include "drivers/linear/features.hpp"

namespace sf {

// A view of a C-ordered matrix.
class DenseFeatures : public Features {
 public:
  DenseFeatures(const float* values, Index samples, Index columns);
  std::unique_ptr<SlabReader> reader() const override;

  const float* const values;
};

// A view of a C-ordered matrix of bytes, each row in multiples of its own step.
class ByteFeatures : public Features {
 public:
  ByteFeatures(const std::int8_t* bytes, const float* steps, Index samples, Index columns);
  std::unique_ptr<SlabReader> reader() const override;

  const std::int8_t* const bytes;
  const float* const steps;
};

// A view of a CSR matrix.
class SparseFeatures : public Features {
 public:
  // Throws unless each row's columns ascend and lie in the matrix, and its values are finite.
  SparseFeatures(const Team& team, const std::int64_t* starts, const std::int32_t* indices,
                 const float* values, Index samples, Index columns);
  std::unique_ptr<SlabReader> reader() const override;

  SparseRow piece(Index sample, Index slab) const {
    const std::int32_t* cuts = &cuts_[sample * (slabs() + 1) + slab];
    const Index start = starts_[sample] + cuts[0];
    return {indices_ + start, values_ + start, cuts[1] - cuts[0], slab_edges[slab]};
  }

 private:
  const std::int64_t* starts_;
  const std::int32_t* indices_;
  const float* values_;
  std::vector<std::int32_t> cuts_;  // where each slab starts in each row
};

// Writes A B' as [a.samples][b.samples]. Both have the same columns. If `harmonic`, the entries are
// positive and the product of two is ab / (a + b).
void gram_matrix(const Team& team, const SparseFeatures& a, const SparseFeatures& b, bool harmonic,
                 double* gram);

}  // namespace sf
