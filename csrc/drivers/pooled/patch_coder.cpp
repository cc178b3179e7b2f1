#include "drivers/pooled/patch_coder.hpp"

#include <utility>

#include "drivers/pooled/llc.hpp"
#include "kernels/contrast.hpp"

namespace sf {

// Loads the pixels under a tile's patches, and pads each plane with zeros to at least `rows` rows.
void PatchCoder::load(Index image, Rect tile, Index rows) {
  const Rect& patch = settings_.patch;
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
  const float origin = settings_.contrast_floor > 0 ? planes_[0] : 0;
  for (Index c = 0; origin != 0 && c < images_.channels(); ++c) {
    kernels<ContrastKernels>().shift(&planes_[c * plane_stride_], read.area(), origin);
  }
}

void PatchCoder::whiten(Rect tile) {
  const Rect& patch = settings_.patch;
  const Index count = tile.area(), size = settings_.filters.inputs();
  grow(patches_, count * size);
  for (Index row = 0; row < tile.height; ++row) {
    kernels<PixelKernels>().gather_patches({&planes_[row * patch.y * plane_width_], runs_.data(),
                                            Index(runs_.size()), patch.width, tile.width, patch.x},
                                           &patches_[row * tile.width * size]);
  }
  if (settings_.contrast_floor > 0) {
    kernels<CodingKernels>().normalize(patches_.data(), count, size, settings_.contrast_floor,
                                       gains_.data());
  }
  grow(whitened_, count * round_up(size, kMaxLanes));
  settings_.whitening->apply(patches_.data(), count, size, whitened_.data(),
                             round_up(size, kMaxLanes));
}

void PatchCoder::measure_gains(Rect tile) {
  const Rect& patch = settings_.patch;
  const Index span = (tile.width - 1) * patch.x + 1;
  grow(row_gains_, round_up(span, kMaxLanes));
  for (Index y = 0; y < tile.height; ++y) {
    kernels<CodingKernels>().patch_gains(&planes_[y * patch.y * plane_width_], offsets_.data(),
                                         offsets_.size(), span, settings_.contrast_floor,
                                         row_gains_.data());
    for (Index x = 0; x < tile.width; ++x) gains_[y * tile.width + x] = row_gains_[x * patch.x];
  }
}

void PatchCoder::respond(Index image, Rect tile, float* responses, Index pitch) {
  const Index strip = winograd_ ? winograd_->rows() : 1, rows = round_up(tile.height, strip);
  load(image, tile, winograd_ ? rows - strip + winograd_->reach() : 0);
  gains_.assign(rows * tile.width, 1.0f);
  if (settings_.whitening) {
    whiten(tile);
  } else if (settings_.contrast_floor > 0) {
    measure_gains(tile);
  }
  // Filters of zero mean ignore a patch's mean, which leaves only its gain to apply.
  for (Index y = 0; y < rows; y += strip) {
    const float *pixels = &planes_[y * settings_.patch.y * plane_width_],
                *gains = &gains_[y * tile.width];
    float* to = responses + y * tile.width * pitch;
    if (winograd_) {
      winograd_->apply({pixels, winograd_->reach(), plane_width_, plane_width_}, plane_stride_,
                       tile.width, gains, to, pitch, scratch_);
    } else {
      settings_.filters.apply(pixels, tile.width, settings_.patch.x, to, pitch, offsets_.data(),
                              gains);
    }
  }
}

// Each row of the tile is read as an image of one channel, with a row for each position.
void PatchCoder::copy_codes(Index image, Rect tile, float* codes, Index pitch) const {
  ImageBatch rows = images_;
  PixelView& view = rows.first;
  view.data += image * view.image_stride;
  view.image_stride = std::exchange(view.row_stride, view.column_stride);
  view.column_stride = view.channel_stride;
  view.channels = 1;
  for (Index y = 0; y < tile.height; ++y) {
    rows.load(tile.y + y, {tile.x, 0, tile.width, settings_.maps()}, codes + y * tile.width * pitch,
              pitch, 0);
  }
}

void PatchCoder::code(Index image, Rect tile, float* codes, Index pitch) {
  const CodingKernels& kernel = kernels<CodingKernels>();
  const Index count = tile.area(), size = settings_.filters.inputs(),
              atoms = settings_.filters.outputs();
  const Index whitened_pitch = round_up(size, kMaxLanes);
  if (settings_.coding == Coding::sparse) return copy_codes(image, tile, codes, pitch);
  respond(image, tile, codes, pitch);
  if (settings_.coding == Coding::linear) return;
  if (settings_.coding == Coding::soft_threshold) {
    return kernel.split(codes, count, pitch, atoms, settings_.parameter);
  }
  grow(moments_, count);
  for (Index i = 0; i < count; ++i) {
    float* row = codes + i * pitch;
    const float* whitened = settings_.whitening ? &whitened_[i * whitened_pitch] : nullptr;
    switch (settings_.coding) {
      case Coding::rectifier:
        moments_[i] = kernel.rectify(row, atoms, settings_.parameter);
        break;
      case Coding::cosine:
        kernel.cosine(row, atoms, kernel.squared_norm(whitened, size));
        break;
      case Coding::triangle:
        kernel.triangle(row, atoms, kernel.squared_norm(whitened, size));
        break;
      case Coding::vq: {
        const Index nearest = kernel.argmin(row, atoms);
        std::fill_n(row, atoms, 0.0f);
        row[nearest] = 1;
        break;
      }
      default:
        code_llc(settings_, whitened, row);
        break;
    }
  }
}

}  // namespace sf
