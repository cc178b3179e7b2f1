#include "drivers/conv/winograd.hpp"

namespace sf {
namespace {

// The products of this many positions and one panel of filters stay in the L1 cache.
constexpr Index kPositionsPerPass = 12;

}  // namespace

PointMatrix filter_transform(Index taps) {
  PointMatrix transform{};
  for (Index point = 0; point < kPoints - 1; ++point) {
    double entry = 1;
    for (Index root = 0; root < kPoints - 1; ++root) {
      if (root != point) entry /= kFinitePoints[point] - kFinitePoints[root];
    }
    for (Index i = 0; i < taps; ++i, entry *= kFinitePoints[point])
      transform.of[point][i] = float(entry);
  }
  transform.of[kPoints - 1][taps - 1] = 1;
  return transform;
}

Index Winograd::best_taps(const Affine& filters, Rect patch, Index height) {
  // The approximate costs, in multiply-adds per filter, of finishing a strip and of transforming
  // its pixels.
  const double finishing = 40, transforming = 1000.0 / patch.width / filters.outputs();
  double min_cost = double(filters.inputs()) * height;
  Index best = 0;
  for (Index taps = 2; patch.y == 1 && taps < kPoints - 1; ++taps) {
    const Index depth = filters.inputs() / patch.height * divide_up(patch.height, taps);
    const double cost =
        divide_up(height, kPoints + 1 - taps) * (depth * (kPoints + transforming) + finishing);
    if (cost < min_cost) min_cost = cost, best = taps;
  }
  return best;
}

Winograd::Winograd(const Affine& filters, Rect patch, Index taps)
    : patch_(patch),
      taps_(taps),
      rows_(kPoints + 1 - taps),
      bands_(divide_up(patch.height, taps)),
      channels_(filters.inputs() / patch.area()),
      depth_(channels_ * bands_ * patch.width),
      filters_(filters.outputs()),
      panel_(filters.panel_width()),
      matrices_(&filters.matrices()),
      biases_(filters.biases()),
      panels_(round_up(filters_, panel_) * kPoints * depth_) {
  const PointMatrix transform = filter_transform(taps);
  const Index width = panel_, row_size = patch.width * width;
  for (Index first = 0; first < filters_; first += width) {
    for (Index part = 0; part < channels_ * bands_; ++part) {
      const Index channel = part / bands_, top = part % bands_ * taps;
      matrices_->multiply({kPoints, std::min(taps, patch.height - top), row_size,
                           &transform.of[0][0], kPoints,
                           filters.panel(first) + (channel * patch.height + top) * row_size,
                           row_size, matrices_->panel_width, nullptr, 0,
                           &panels_[first * kPoints * depth_ + part * row_size], depth_ * width});
    }
  }
}

void Winograd::apply(PlaneView<const float> planes, Index plane_stride, Index width,
                     const float* gains, float* responses, Index pitch, Scratch& scratch) const {
  const WinogradKernels& kernel = kernels<WinogradKernels>();
  const Index panel = panel_, parts = channels_ * bands_;
  const Index row_pitch = round_up(planes.width, kMaxLanes);
  grow(scratch.transformed, kPoints * parts * row_pitch + kMaxLanes);
  grow(scratch.patches, kPoints * width * depth_ + kMaxLanes);
  scratch.runs.resize(parts);
  for (Index part = 0; part < parts; ++part) {
    scratch.runs[part] = part * row_pitch;
    const float* band =
        planes.data + part / bands_ * plane_stride + part % bands_ * taps_ * planes.pitch;
    matrices_->multiply({kPoints, kPoints, planes.width, &kPixelTransform.of[0][0], kPoints, band,
                         planes.pitch, matrices_->panel_width, nullptr, 0,
                         &scratch.transformed[part * row_pitch], parts * row_pitch});
  }
  for (Index point = 0; point < kPoints; ++point) {
    kernels<PixelKernels>().gather_patches(
        {&scratch.transformed[point * parts * row_pitch], scratch.runs.data(), parts, patch_.width,
         width, patch_.x},
        &scratch.patches[point * width * depth_]);
  }

  const Index point_stride = kPositionsPerPass * panel + kMaxLanes;
  grow(scratch.products, kPoints * point_stride);
  for (Index first = 0; first < filters_; first += panel) {
    for (Index x = 0; x < width; x += kPositionsPerPass) {
      const Index count = std::min(kPositionsPerPass, width - x),
                  filters = std::min(panel, filters_ - first);
      const Strip strip{scratch.products.data(),
                        point_stride,
                        panel,
                        rows_,
                        count,
                        filters,
                        gains + x,
                        biases_ + first,
                        width,
                        responses + x * pitch + first,
                        pitch};
      for (Index point = 0; point < kPoints; ++point) {
        // Prefetching a few positions per point overlaps the fetches with the arithmetic.
        for (Index position = point; position < count; position += kPoints)
          kernel.prepare(strip, position);
        matrices_->multiply({count, depth_, filters, &scratch.patches[(point * width + x) * depth_],
                             depth_, &panels_[(first * kPoints + point * panel) * depth_], panel, 0,
                             nullptr, 0, &scratch.products[point * point_stride], panel});
      }
      kernel.finish(strip);
    }
  }
}

}  // namespace sf
