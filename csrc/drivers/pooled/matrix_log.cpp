#include "drivers/pooled/matrix_log.hpp"

#include <numbers>

#include "drivers/pooled/second_order.hpp"
#include "kernels/matrix.hpp"
#include "kernels/rows.hpp"

namespace sf {
namespace {

// Saved models depend on this number.
constexpr int kSquarings = 6;

class MatrixLog {
 public:
  explicit MatrixLog(Index order)
      : order_(order),
        pitch_(SecondOrder::square_pitch(order)),
        power_(SecondOrder::square_size(order)),
        next_(power_.size()),
        total_(power_.size()) {}

  void apply(float* pairs) {
    unpack(pairs);
    total_ = power_;
    for (int step = 0; step < kSquarings; ++step) square();
    pack(pairs);
  }

 private:
  void unpack(const float* pairs) {
    double trace = 0;
    for (Index i = 0, at = 0; i < order_; at += order_ - i++) trace += pairs[at];
    const float gain = -1 / std::max(trace, 1e-30);
    const Index start = 0;
    for (Index i = 0; i < order_; pairs += order_ - i++) {
      float* diagonal = &power_[i * pitch_ + i];
      rows_.weigh(pairs, &start, &gain, 1, order_ - i, diagonal, 0);
      *diagonal += 1;
      for (Index j = 1; j < kMaxLanes - i % kMaxLanes && i + j < order_; ++j) {
        diagonal[j * pitch_] = diagonal[j];
      }
    }
    mirror();
  }

  // Only the bands of rows from the diagonal on are multiplied.
  void square() {
    const MatrixKernels& matrices = kernels<MatrixKernels>();
    for (Index top = 0; top < order_; top += kMaxLanes) {
      matrices.multiply({std::min(kMaxLanes, order_ - top), order_, order_ - top,
                         &power_[top * pitch_], pitch_, &power_[top], pitch_, matrices.panel_width,
                         nullptr, 0, &next_[top * pitch_ + top], pitch_});
    }
    power_.swap(next_);
    mirror();
    rows_.transfer(power_.data(), power_.size(), false, true, total_.data());
  }

  // Copies the blocks above the diagonal to those below it.
  void mirror() {
    for (Index top = 0, next = kMaxLanes; next < order_; top = next, next += kMaxLanes) {
      rows_.transpose(&power_[top * pitch_ + next], kMaxLanes, order_ - next, pitch_, false,
                      &power_[next * pitch_ + top], pitch_);
    }
  }

  void pack(float* pairs) const {
    double mean = 0;
    for (Index i = 0; i < order_; ++i) mean += double(total_[i * pitch_ + i]) / order_;
    const Index start = 0;
    const float gain = -1;
    for (Index i = 0; i < order_; pairs += order_ - i++) {
      rows_.weigh(&total_[i * pitch_ + i], &start, &gain, 1, order_ - i, pairs, 0);
      pairs[0] = (pairs[0] + mean) / std::numbers::sqrt2;
    }
  }

  const RowKernels& rows_ = kernels<RowKernels>();
  Index order_, pitch_;
  Buffer<float> power_, next_, total_;
};

}  // namespace

double matrix_log_cycles(Index order) {
  return kSquarings * SecondOrder::pairs(order) * order / 8.0;
}

void take_matrix_logs(const Team& team, Index order, Index cells, float* row) {
  team.run(cells, cells * matrix_log_cycles(order), [&] {
    return [&, log = MatrixLog(order)](Index cell) mutable {
      log.apply(row + cell * SecondOrder::pairs(order));
    };
  });
}

}  // namespace sf
