#include "drivers/pooled/coder.hpp"

#include <utility>

#include "drivers/pooled/local_coding.hpp"
#include "kernels/contrast.hpp"

namespace sf {

// Fills planes of so many rows. Those beyond the tile's patches are zero.
void Coder::load(Index image, Rect tile, Index rows) {
  const Rect& patch = layer_.patch;
  const Rect read{tile.y * patch.y, tile.x * patch.x, (tile.height - 1) * patch.y + patch.height,
                  (tile.width - 1) * patch.x + patch.width};
  const Index plane_stride = std::max(rows, read.height) * read.width;
  if (read.width != plane_width_ || plane_stride != plane_stride_) {
    plane_width_ = read.width, plane_stride_ = plane_stride;
    runs_.clear(), offsets_.clear();
    for (Index run = 0; run < images_.channels() * patch.height; ++run) {
      runs_.push_back(run / patch.height * plane_stride_ + run % patch.height * plane_width_);
      for (Index x = 0; x < patch.width; ++x) offsets_.push_back(runs_.back() + x);
    }
  }
  if (rows > read.height) planes_.clear();
  planes_.resize(images_.channels() * plane_stride_ + kMaxLanes);
  images_.load(image, read, planes_.data(), plane_width_, plane_stride_);
  // Normalised patches ignore an offset, and without it a flat tile's responses are exact.
  const float origin = layer_.contrast_floor > 0 ? planes_[0] : 0;
  for (Index c = 0; origin != 0 && c < images_.channels(); ++c) {
    kernels<ContrastKernels>().shift(&planes_[c * plane_stride_], read.area(), origin);
  }
}

void Coder::whiten(Rect tile) {
  const Rect& patch = layer_.patch;
  const Index count = tile.area(), size = layer_.filters.inputs();
  grow(patches_, count * size);
  for (Index row = 0; row < tile.height; ++row) {
    kernels<PixelKernels>().gather_patches({&planes_[row * patch.y * plane_width_], runs_.data(),
                                            Index(runs_.size()), patch.width, tile.width, patch.x},
                                           &patches_[row * tile.width * size]);
  }
  if (layer_.contrast_floor > 0) {
    kernels<CodingKernels>().normalize(patches_.data(), count, size, layer_.contrast_floor,
                                       gains_.data());
  }
  grow(whitened_, count * round_up(size, kMaxLanes));
  layer_.whitening->apply(patches_.data(), count, size, whitened_.data(),
                          round_up(size, kMaxLanes));
}

void Coder::measure_gains(Rect tile) {
  const Rect& patch = layer_.patch;
  const Index span = (tile.width - 1) * patch.x + 1;
  grow(row_gains_, round_up(span, kMaxLanes));
  for (Index y = 0; y < tile.height; ++y) {
    kernels<CodingKernels>().patch_gains(&planes_[y * patch.y * plane_width_], offsets_.data(),
                                         offsets_.size(), span, layer_.contrast_floor,
                                         row_gains_.data());
    for (Index x = 0; x < tile.width; ++x) gains_[y * tile.width + x] = row_gains_[x * patch.x];
  }
}

void Coder::respond(Index image, Rect tile, float* responses, Index pitch) {
  const Index strip = winograd_ ? winograd_->rows() : 1, rows = round_up(tile.height, strip);
  load(image, tile, winograd_ ? rows - strip + winograd_->reach() : 0);
  gains_.assign(rows * tile.width, 1.0f);
  if (layer_.whitening) {
    whiten(tile);
  } else if (layer_.contrast_floor > 0) {
    measure_gains(tile);
  }
  // Filters of zero mean ignore a patch's mean, which leaves only its gain to apply.
  for (Index y = 0; y < rows; y += strip) {
    const float *pixels = &planes_[y * layer_.patch.y * plane_width_],
                *gains = &gains_[y * tile.width];
    float* to = responses + y * tile.width * pitch;
    if (winograd_) {
      winograd_->apply({pixels, winograd_->reach(), plane_width_, plane_width_}, plane_stride_,
                       tile.width, gains, to, pitch, scratch_);
    } else {
      layer_.filters.apply(pixels, tile.width, layer_.patch.x, to, pitch, offsets_.data(), gains);
    }
  }
}

// Each row of the tile is read as an image of one channel, with a row for each position.
void Coder::copy_codes(Index image, Rect tile, float* codes, Index pitch) const {
  ImageBatch rows = images_;
  PixelView& view = rows.first;
  view.data += image * view.image_stride;
  view.image_stride = std::exchange(view.row_stride, view.column_stride);
  view.column_stride = view.channel_stride;
  view.channels = 1;
  for (Index y = 0; y < tile.height; ++y) {
    rows.load(tile.y + y, {tile.x, 0, tile.width, layer_.maps()}, codes + y * tile.width * pitch,
              pitch, 0);
  }
}

void Coder::code(Index image, Rect tile, float* codes, Index pitch) {
  const CodingKernels& steps = kernels<CodingKernels>();
  const Index count = tile.area(), size = layer_.filters.inputs(), atoms = layer_.filters.outputs();
  const Index whitened_pitch = round_up(size, kMaxLanes);
  if (layer_.coding == Coding::given) return copy_codes(image, tile, codes, pitch);
  respond(image, tile, codes, pitch);
  if (layer_.coding == Coding::linear) return;
  if (layer_.coding == Coding::soft_threshold) {
    return steps.split(codes, count, pitch, atoms, layer_.parameter);
  }
  grow(spreads_, count);
  for (Index i = 0; i < count; ++i) {
    float* row = codes + i * pitch;
    const float* whitened = layer_.whitening ? &whitened_[i * whitened_pitch] : nullptr;
    switch (layer_.coding) {
      case Coding::rectifier:
        spreads_[i] = steps.rectify(row, atoms, layer_.parameter);
        break;
      case Coding::cosine:
        steps.cosine(row, atoms, steps.squared_norm(whitened, size));
        break;
      case Coding::triangle:
        steps.triangle(row, atoms, steps.squared_norm(whitened, size));
        break;
      case Coding::nearest: {
        const Index nearest = steps.least(row, atoms);
        std::fill_n(row, atoms, 0.0f);
        row[nearest] = 1;
        break;
      }
      default:
        code_locally(layer_, whitened, row);
        break;
    }
  }
}

}  // namespace sf
