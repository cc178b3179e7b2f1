#include "drivers/image/saliency.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "drivers/runtime/buffer.hpp"
#include "drivers/runtime/dispatch.hpp"
#include "kernels/saliency.hpp"

namespace sf {
namespace {

constexpr Index kMargin = kPatchSide / 2;
constexpr float kPositionWeight = 3;
// The fixed-point scale: a squared colour distance of 1 is stored as the square of this.
constexpr float kUnit = 0x1p15f;

// 1 / (1 + 3 d_position)² for each shift of rows and columns, with the columns interleaved as in
// the kernel.
class PositionWeights {
 public:
  PositionWeights(Index height, Index width, Index vectors)
      : width_(width),
        vectors_(vectors),
        hand_(divide_up(2 * width - 1, vectors)),
        weights_((2 * height - 1) * vectors * hand_) {
    const float rate = kPositionWeight / std::max(height, width);
    float* to = weights_.data();
    for (int y = 1 - height; y < height; ++y) {
      for (int v = 0; v < vectors; ++v) {
        for (int i = 0; i < int(hand_); ++i) {
          const int x = i * int(vectors) + v + 1 - int(width);
          const float divisor = 1 + rate * std::sqrt(float(y * y + x * x));
          *to++ = 1 / (divisor * divisor);
        }
      }
    }
  }

  // Writes the weights for a patch in column x, for each shift of rows. Spare lanes are left as
  // they are.
  void copy(Index x, Index lanes, float* to) const {
    const Index row_size = vectors_ * hand_, shifts = weights_.size() / row_size;
    for (Index v = 0; v < vectors_; ++v) {
      const Index first = width_ - 1 - x + v, count = divide_up(width_ - v, vectors_);
      const float* from = &weights_[first % vectors_ * hand_ + first / vectors_];
      for (Index shift = 0; shift < shifts; ++shift) {
        std::copy_n(from + shift * row_size, count, to + (shift * vectors_ + v) * lanes);
      }
    }
  }

 private:
  Index width_, vectors_, hand_;
  std::vector<float> weights_;
};

// Moves a few columns of patches down an image. Sums are indexed by the other patch's column and by
// its row relative to the moving patch, so a step down keeps every index.
class ColumnWalk {
 public:
  ColumnWalk(const SaliencyKernels& kernels, Index channels, Index height, Index width,
             const PositionWeights& weights)
      : kernels_(kernels),
        channels_(channels),
        height_(height),
        width_(width),
        rows_(height + 2 * kMargin),
        lanes_width_(round_up(width, kernels.lanes)),
        own_pitch_(lanes_width_ + kPatchesPerGroup + 2 * kMargin),
        pitch_((rows_ | 1) * kernels.lanes),
        plane_stride_((lanes_width_ / kernels.lanes + 2 * kMargin) * pitch_),
        patch_stride_((2 * height - 1) * lanes_width_),
        position_weights_(weights),
        planes_(channels * rows_ * own_pitch_),
        interleaved_(channels * plane_stride_),
        weights_(kPatchesPerGroup * patch_stride_, std::numeric_limits<float>::infinity()),
        kept_(height * lanes_width_ + kMaxLanes),
        sums_((1 + kPatchSide) * kPatchesPerGroup * patch_stride_) {}

  // Patches at the border repeat its pixels.
  void load(const float* planes) {
    if (planes == loaded_) return;
    loaded_ = planes;
    constexpr float kScale = kUnit / kPatchSide;
    const Index lanes = kernels_.lanes, vectors = lanes_width_ / lanes;
    for (Index c = 0; c < channels_; ++c) {
      for (Index y = 0; y < rows_; ++y) {
        const float* from =
            planes + (c * height_ + std::clamp<Index>(y - kMargin, 0, height_ - 1)) * width_;
        float *to = &planes_[(c * rows_ + y) * own_pitch_],
              *interleaved = &interleaved_[c * plane_stride_ + y * lanes];
        std::fill_n(to, kMargin, kScale * from[0]);
        for (Index x = 0; x < width_; ++x) to[kMargin + x] = kScale * from[x];
        std::fill(to + kMargin + width_, to + own_pitch_, kScale * from[width_ - 1]);
        for (Index v = 0; v < vectors + 2 * kMargin; ++v) {
          for (Index lane = 0; lane < lanes; ++lane)
            interleaved[v * pitch_ + lane] = to[lane * vectors + v];
        }
      }
    }
  }

  void walk(Index x, Index neighbours, float* distances) {
    const Index patches = std::min(kPatchesPerGroup, width_ - x);
    for (Index p = 0; p < patches; ++p)
      position_weights_.copy(x + p, kernels_.lanes, &weights_[p * patch_stride_]);
    std::fill(sums_.begin(), sums_.end(), 0);
    float bounds[kPatchesPerGroup];
    std::fill_n(bounds, kPatchesPerGroup, kUnit * kUnit);
    for (Index row = 0; row < rows_; ++row) {
      const Index first = std::max<Index>(row - height_ + 1, 0),
                  end = std::min(rows_, row + height_);
      const Index at = (first - row + height_ - 1) * lanes_width_;
      kernels_.step({&planes_[row * own_pitch_ + x], &interleaved_[first * kernels_.lanes],
                     end - first, lanes_width_, channels_, rows_ * own_pitch_, pitch_,
                     plane_stride_,
                     &sums_[(1 + row % kPatchSide) * kPatchesPerGroup * patch_stride_ + at],
                     &sums_[at], patch_stride_});
      const Index y = row - 2 * kMargin;
      for (Index p = 0; y >= 0 && p < patches; ++p) {
        // The nearest is the patch itself, which adds nothing.
        const Index top = p * patch_stride_ + (height_ - 1 - y) * lanes_width_;
        const float sum =
            kernels_.sum_nearest({&sums_[top], &weights_[top], height_ * lanes_width_},
                                 neighbours + 1, &bounds[p], kept_.data());
        distances[y * width_ + x + p] = sum / (kUnit * std::max<Index>(neighbours, 1));
      }
    }
  }

 private:
  const SaliencyKernels& kernels_;
  Index channels_, height_, width_, rows_, lanes_width_, own_pitch_, pitch_, plane_stride_,
      patch_stride_;
  const PositionWeights& position_weights_;
  const float* loaded_ = nullptr;
  Buffer<float> planes_, interleaved_, weights_, kept_;
  Buffer<std::int32_t> sums_;  // then the terms of the last kPatchSide rows
};

}  // namespace

void nearest_patch_distances(const Team& team, const float* planes, Index count, Index channels,
                             Index height, Index width, Index neighbours, float* distances) {
  const Index area = height * width, walks = divide_up(width, kPatchesPerGroup);
  const SaliencyKernels& steps = kernels<SaliencyKernels>();
  const PositionWeights weights(height, width, divide_up(width, steps.lanes));
  team.run(count * walks, double(count) * area * (area * (1 + channels / 4.0) + 400), [&] {
    return [&, walker = ColumnWalk(steps, channels, height, width, weights)](Index task) mutable {
      const Index image = task / walks;
      walker.load(planes + image * channels * area);
      walker.walk(task % walks * kPatchesPerGroup, std::min(neighbours, area - 1),
                  distances + image * area);
    };
  });
}

}  // namespace sf
