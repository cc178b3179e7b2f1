// Inner products of stored rows on the matrix kernel, summed in float64.
//
// Unlike BLAS, this takes sparse rows, hands each product on while it is in the cache, and rounds
// it in the same way whatever other rows are passed.
#pragma once

#include <variant>

#include "drivers/image/images.hpp"
#include "drivers/linear/stored_features.hpp"

namespace sf {

using StoredRows = std::variant<const DenseFeatures*, const SparseFeatures*>;

const Features& features_of(StoredRows rows);

// Writes A B' as [a's samples][b's samples]. Both have the same columns.
void row_products(const Team& team, StoredRows a, StoredRows b, double* products);

// A gallery's row i scores its product with a probe times gains[i].
struct Gallery {
  StoredRows rows;
  const double* gains;
  const Index* labels;
  Index classes;
};

// Writes each class's best score for each probe, as [class][probe].
void class_maxima(const Team& team, const Gallery& gallery, StoredRows probes, double* maxima);

// Writes (x - mean) W' as [x][output]. Each x is a grey image or, if there is only one, a row of
// it.
void project_rows(const Team& team, const ImageBatch& images, const float* mean,
                  const float* weights, Index outputs, float* projected);

}  // namespace sf
