#include "drivers/pooled/autoencoder.hpp"

#include <algorithm>

#include "drivers/runtime/dispatch.hpp"
#include "kernels/coding.hpp"
#include "kernels/matrix.hpp"
#include "kernels/sparse_units.hpp"

namespace sf {
namespace {

constexpr Index kBlockSamples = 256;
constexpr Index kColumnPitch = kBlockSamples + kMaxLanes;
constexpr Index kUnitsPerPass = 48;
constexpr double kMaxCyclesPerTask = 2e8;

}  // namespace

Autoencoder::Autoencoder(const float* inputs, const float* targets, Index samples, Index size,
                         Index width, Index units)
    : inputs_(inputs),
      targets_(targets),
      samples_(samples),
      size_(size),
      width_(width),
      units_(units),
      residuals_(samples * width) {
  for (Index first = 0; first < samples; first += kBlockSamples) {
    Block& block = blocks_.emplace_back();
    block.first = first;
    block.count = std::min(kBlockSamples, samples - first);
    block.starts.resize(units + 1);
    block.columns.resize(size * kColumnPitch);
    for (Index i = 0; i < block.count; ++i) {
      for (Index k = 0; k < size; ++k)
        block.columns[k * kColumnPitch + i] = inputs[(first + i) * width + k];
    }
  }
}

void Autoencoder::reconstruct(Block& block, const float* encoder, const float* decoder,
                              const float* linear, float* responses) {
  const MatrixKernels& matrices = kernels<MatrixKernels>();
  const SparseUnitKernels& sparse = kernels<SparseUnitKernels>();
  const Index corner = block.first * width_, values = block.count * width_;
  float* residuals = &residuals_[corner];
  for (Index i = 0; i < values; ++i) residuals[i] = -targets_[corner + i];
  matrices.multiply({block.count, size_, width_, inputs_ + corner, width_, linear, width_,
                     matrices.panel_width, residuals, width_, residuals, width_});

  block.activations.assign(units_, 0.0);
  for (Index first = 0; first < units_; first += kUnitsPerPass) {
    const Index count = std::min(kUnitsPerPass, units_ - first);
    matrices.multiply({count, size_, block.count, encoder + first * width_, width_,
                       block.columns.data(), kColumnPitch, matrices.panel_width, nullptr, 0,
                       responses, kColumnPitch});
    for (Index unit = first; unit < first + count; ++unit) {
      const Index start = block.starts[unit];
      if (Index(block.rows.size()) < start + kColumnPitch) {
        block.rows.resize(start + start / 8 + kColumnPitch);
        block.values.resize(block.rows.size());
      }
      const Index listed =
          sparse.list_positive(responses + (unit - first) * kColumnPitch, block.count, width_,
                               &block.rows[start], &block.values[start], &block.activations[unit]);
      block.starts[unit + 1] = start + listed;
      sparse.scatter({&block.rows[start], &block.values[start], listed}, decoder + unit * width_,
                     width_, residuals);
    }
  }
  block.error = 0;
  for (Index i = 0; i < values; i += width_) {
    block.error += kernels<CodingKernels>().squared_norm(residuals + i, width_);
  }
}

double Autoencoder::forward(const Team& team, const float* encoder, const float* decoder,
                            const float* linear, double* activations) {
  team.run(blocks_.size(), double(samples_) * width_ * (units_ + size_) / 16, [&] {
    return [&, responses = Buffer<float>(kUnitsPerPass * kColumnPitch)](Index task) mutable {
      reconstruct(blocks_[task], encoder, decoder, linear, responses.data());
    };
  });
  double error = 0;
  std::fill_n(activations, units_, 0.0);
  for (const Block& block : blocks_) {
    error += block.error;
    for (Index unit = 0; unit < units_; ++unit) activations[unit] += block.activations[unit];
  }
  return error;
}

// Threads share out the rows of the gradients, so each is summed in the order of the blocks.
void Autoencoder::backward(const Team& team, const float* decoder, const float* pulls,
                           float* encoder_gradient, float* decoder_gradient,
                           float* linear_gradient) const {
  const MatrixKernels& matrices = kernels<MatrixKernels>();
  const SparseUnitKernels& sparse = kernels<SparseUnitKernels>();
  const double cycles = double(samples_) * width_ * (units_ + size_) / 16;
  const Index threads = team.threads_for(cycles);
  const Index tasks = round_up(Index(cycles / kMaxCyclesPerTask) + 1, threads);
  team.for_each(tasks, cycles, [&](Index task) {
    const Index first_row = size_ * task / tasks, rows = size_ * (task + 1) / tasks - first_row;
    float* linear_rows = linear_gradient + first_row * width_;
    float slopes[kBlockSamples];
    for (const Block& block : blocks_) {
      const float* residuals = &residuals_[block.first * width_];
      matrices.multiply({rows, block.count, width_, block.columns.data() + first_row * kColumnPitch,
                         kColumnPitch, residuals, width_, matrices.panel_width, linear_rows, width_,
                         linear_rows, width_});
      for (Index unit = units_ * task / tasks; unit < units_ * (task + 1) / tasks; ++unit) {
        const Index start = block.starts[unit], count = block.starts[unit + 1] - start;
        if (count == 0) continue;
        sparse.gather_and_project({&block.rows[start], &block.values[start], count}, residuals,
                                  width_, decoder_gradient + unit * width_, decoder + unit * width_,
                                  pulls[unit], slopes);
        sparse.gather({&block.rows[start], slopes, count}, inputs_ + block.first * width_, width_,
                      encoder_gradient + unit * width_);
      }
    }
  });
}

}  // namespace sf
