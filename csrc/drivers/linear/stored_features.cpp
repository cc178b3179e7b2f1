#include "drivers/linear/stored_features.hpp"

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "drivers/linear/sparse_reader.hpp"
#include "kernels/rows.hpp"

namespace sf {
namespace {

std::vector<Index> even_edges(Index columns, Index slab_width) {
  std::vector<Index> edges;
  for (Index edge = 0; edge < columns; edge += slab_width) edges.push_back(edge);
  edges.push_back(columns);
  return edges;
}

class DenseReader : public SlabReader {
 public:
  explicit DenseReader(const DenseFeatures& features) : features_(features) {}

  void open(Index slab, RowIndices rows, Panels panels) override {
    const Index first = features_.slab_edges[slab];
    starts_.clear();
    for (const Index row : rows)
      starts_.push_back(features_.values + row * features_.columns() + first);
    rows_ = {starts_.data(), Index(rows.size()), features_.slab_edges[slab + 1] - first};
    kernels_ = &panels.kernels();
  }
  void score(const void* untyped, float* scores) override {
    const auto* weights = static_cast<const float*>(untyped);
    kernels_->score_dense(rows_, weights, scores);
  }
  void add(const float* coefficients, float* weights) override {
    kernels_->add_dense(rows_, coefficients, weights);
  }
  double squared_norm(Index i) override {
    return kernels<LinearKernels>().sum_of_squares(starts_[i], rows_.columns);
  }

 private:
  const DenseFeatures& features_;
  const PanelKernels* kernels_ = nullptr;
  std::vector<const float*> starts_;
  DenseRows rows_{};
};

class ByteReader : public SlabReader {
 public:
  // The widened rows of a group and the slab's weights share the L1 cache.
  static constexpr Index kGroup = 8, kMaxSlabWidth = 448;

  explicit ByteReader(const ByteFeatures& features) : features_(features) {
    for (Index i = 0; i < kGroup; ++i) starts_[i] = &wide_[i * kMaxSlabWidth];
  }

  void open(Index slab, RowIndices rows, Panels panels) override {
    first_ = features_.slab_edges[slab], columns_ = features_.slab_edges[slab + 1] - first_;
    rows_ = rows, panels_ = panels;
  }
  void score(const void* untyped, float* scores) override {
    const auto* weights = static_cast<const float*>(untyped);
    for (Index i = 0; i < Index(rows_.size()); i += kGroup) {
      panels_.kernels().score_dense(widen(i, kGroup), weights, scores + i * panels_.width);
    }
  }
  void add(const float* coefficients, float* weights) override {
    for (Index i = 0; i < Index(rows_.size()); i += kGroup) {
      panels_.kernels().add_dense(widen(i, kGroup), coefficients + i * panels_.width, weights);
    }
  }
  double squared_norm(Index i) override {
    return kernels<LinearKernels>().sum_of_squares(*widen(i, 1).rows, columns_);
  }

 private:
  DenseRows widen(Index first, Index max_count) {
    const Index last = rows_.size() - 1, count = std::min(max_count, last + 1 - first);
    const auto bytes = [&](Index i) {
      return features_.bytes + rows_[std::min(i, last)] * features_.columns() + first_;
    };
    for (Index i = first; i < first + count; ++i) {
      kernels<RowKernels>().widen(bytes(i), columns_, features_.steps[rows_[i]], bytes(i + kGroup),
                                  &wide_[(i - first) * kMaxSlabWidth]);
    }
    return {starts_, count, columns_};
  }

  const ByteFeatures& features_;
  RowIndices rows_;
  Panels panels_{};
  Index first_ = 0, columns_ = 0;
  Buffer<float> wide_ = Buffer<float>(kGroup * kMaxSlabWidth);
  const float* starts_[kGroup];
};

class StoredReader : public SparseReader {
 public:
  explicit StoredReader(const SparseFeatures& features) : features_(features) {}

 private:
  SparseRow row(Index i) override { return features_.piece(rows_[i], slab_); }

  const SparseFeatures& features_;
};

}  // namespace

DenseFeatures::DenseFeatures(const float* values, Index sample_count, Index columns)
    : values(values) {
  samples = sample_count;
  slab_edges = even_edges(columns, std::clamp<Index>(round_up(columns / 16, kMaxLanes), 256, 2048));
  cycles_per_row = 0.6 * columns;
}

std::unique_ptr<SlabReader> DenseFeatures::reader() const {
  return std::make_unique<DenseReader>(*this);
}

ByteFeatures::ByteFeatures(const std::int8_t* bytes, const float* steps, Index sample_count,
                           Index columns)
    : bytes(bytes), steps(steps) {
  samples = sample_count;
  slab_edges = even_edges(columns, ByteReader::kMaxSlabWidth);
  cycles_per_row = 0.7 * columns;
}

std::unique_ptr<SlabReader> ByteFeatures::reader() const {
  return std::make_unique<ByteReader>(*this);
}

SparseFeatures::SparseFeatures(const Team& team, const std::int64_t* starts,
                               const std::int32_t* indices, const float* values, Index sample_count,
                               Index columns)
    : starts_(starts), indices_(indices), values_(values) {
  samples = sample_count;
  // The width depends on the columns alone, so any two matrices that have a Gram matrix agree on
  // it.
  slab_edges = even_edges(
      columns, std::max(std::clamp<Index>(columns / 16, 256, 8192), divide_up(columns, 128)));
  cycles_per_row = 2.0 * starts[samples] / samples + 20 * slabs();
  cuts_.resize(samples * (slabs() + 1));
  team.for_each(samples, double(starts[samples]), [&](Index sample) {
    const std::int32_t *begin = indices + starts[sample], *end = indices + starts[sample + 1];
    int disorder = begin != end && (*begin < 0 || end[-1] >= columns);
    for (Index i = 1; i < end - begin; ++i) disorder |= begin[i] <= begin[i - 1];
    if (disorder) throw std::invalid_argument("The sparse matrix has invalid column indices.");
    if (!std::isfinite(
            kernels<LinearKernels>().sum_of_squares(values + starts[sample], end - begin))) {
      throw std::invalid_argument("X contains NaN, infinity or a value too large for float32.");
    }
    for (Index slab = 0; slab <= slabs(); ++slab) {
      cuts_[sample * (slabs() + 1) + slab] =
          std::int32_t(std::lower_bound(begin, end, slab_edges[slab]) - begin);
    }
  });
}

std::unique_ptr<SlabReader> SparseFeatures::reader() const {
  return std::make_unique<StoredReader>(*this);
}

// A panel of B's rows is spread out as if it were the weights of a model, and A is scored with it.
void gram_matrix(const Team& team, const SparseFeatures& a, const SparseFeatures& b, bool harmonic,
                 double* gram) {
  constexpr Index kMaxPanelWidth = 16;
  const Index width = !harmonic && b.samples <= 4 ? 4 : kMaxPanelWidth;
  const Panels panels{divide_up(b.samples, width), width};
  const auto score =
      harmonic ? kernels<LinearKernels>().score_harmonic : panels.kernels().score_sparse;
  const bool symmetric = &a == &b;
  const Index part = std::max<Index>(Index(2e8 / a.cycles_per_row), 1),
              parts = divide_up(a.samples, part);
  team.run(panels.count * parts, a.cycles_per_row * a.samples * panels.count, [&] {
    return [&, table = Buffer<float>(a.slab_edges[1] * width),
            totals = std::vector<double>()](Index task) mutable {
      const Index first = task / parts * width, count = std::min(width, b.samples - first);
      const Index begin = std::max(task % parts * part, symmetric ? first : 0);
      const Index end = std::min((task % parts + 1) * part, a.samples);
      if (begin >= end) return;
      totals.assign((end - begin) * width, 0.0);
      for (Index slab = 0; slab < a.slabs(); ++slab) {
        const auto fill_table = [&](float factor) {
          for (Index lane = 0; lane < count; ++lane) {
            const SparseRow row = b.piece(first + lane, slab);
            for (Index i = 0; i < row.size; ++i) {
              table[(row.columns[i] - row.first_column) * width + lane] = factor * row.values[i];
            }
          }
        };
        fill_table(1);
        for (Index sample = begin; sample < end; ++sample) {
          float sums[kMaxPanelWidth] = {};
          score(a.piece(sample, slab), table.data(), sums);
          for (Index lane = 0; lane < width; ++lane)
            totals[(sample - begin) * width + lane] += sums[lane];
        }
        fill_table(0);
      }
      for (Index sample = begin; sample < end; ++sample) {
        for (Index other = first; other < first + count && (!symmetric || other <= sample);
             ++other) {
          gram[sample * b.samples + other] = totals[(sample - begin) * width + other - first];
          if (symmetric) gram[other * b.samples + sample] = gram[sample * b.samples + other];
        }
      }
    };
  });
}

}  // namespace sf
