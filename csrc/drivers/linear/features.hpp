// A feature matrix whose rows may be computed on demand, and the products with it that a linear
// model needs.
//
// The columns are cut into slabs whose weights fit in the cache. A slab is one task, and slabs'
// partial sums are added in order, so results do not depend on the team.
#pragma once

#include <memory>
#include <span>

#include "drivers/runtime/buffer.hpp"
#include "drivers/runtime/dispatch.hpp"
#include "drivers/runtime/team.hpp"
#include "kernels/linear.hpp"

namespace sf {

using RowIndices = std::span<const std::int64_t>;

// Classes come in `count` panels of `width`, which is 4, 8 or 16.
struct Panels {
  Index count, width;

  Index classes() const { return count * width; }
  const PanelKernels& kernels() const { return sf::kernels<LinearKernels>().panels[width / 8]; }
};

// One thread's access to some rows of one slab. Weights start at the slab's first column.
class SlabReader {
 public:
  virtual ~SlabReader() = default;
  virtual void open(Index slab, RowIndices rows, Panels panels) = 0;
  virtual void score(const void* weights, float* scores) = 0;
  virtual void add(const float* coefficients, float* weights) = 0;
  virtual double squared_norm(Index row) = 0;
};

class Features {
 public:
  virtual ~Features() = default;
  virtual std::unique_ptr<SlabReader> reader() const = 0;

  Index slabs() const { return slab_edges.size() - 1; }
  Index columns() const { return slab_edges.back(); }

  Index samples = 0;
  std::vector<Index> slab_edges{0};
  Index weight_size = sizeof(float);  // or 1, for tables of int8
  double cycles_per_row = 0;          // roughly, for one panel
};

// Weights are [panel][column][class]; scores and coefficients are [row][panel][class].
void score_rows(const Team& team, const Features& features, RowIndices rows, Panels panels,
                const void* weights, double* scores);

// Adds X' C to the weights, and writes the squared norm of that change for each class.
void add_rows(const Team& team, const Features& features, RowIndices rows, Panels panels,
              const float* coefficients, float* weights, double* squares);

void squared_norms(const Team& team, const Features& features, double* norms);

}  // namespace sf
