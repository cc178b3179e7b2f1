#include "drivers/coder.hpp"

#include "drivers/local_coding.hpp"
#include "kernels/contrast.hpp"

namespace sf {

// Fills planes of so many rows. Those beyond the tile's patches are zero.
void Coder::load(Index image, Rect tile, Index rows) {
  const Rect& patch = layer_.patch;
  const Rect read{tile.y * patch.y, tile.x * patch.x, (tile.height - 1) * patch.y + patch.height,
                  (tile.width - 1) * patch.x + patch.width};
  plane_width_ = read.width;
  plane_stride_ = std::max(rows, read.height) * read.width;
  planes_.assign(images_.channels() * plane_stride_ + kMaxLanes, 0.0f);
  images_.load(image, read, planes_.data(), plane_width_, plane_stride_);
  // Normalised patches ignore an offset, and without it a flat tile's responses are exact.
  const float origin = layer_.contrast_floor > 0 ? planes_[0] : 0;
  for (Index c = 0; origin != 0 && c < images_.channels(); ++c) {
    kernels<ContrastKernels>().shift(&planes_[c * plane_stride_], read.area(), origin);
  }
}

void Coder::gather(Rect tile) {
  const Rect& patch = layer_.patch;
  const Index size = layer_.filters.inputs();
  grow(patches_, tile.area() * size);
  runs_.clear();
  for (Index c = 0; c < images_.channels(); ++c) {
    for (Index i = 0; i < patch.height; ++i) runs_.push_back(c * plane_stride_ + i * plane_width_);
  }
  for (Index row = 0; row < tile.height; ++row) {
    kernels<PixelKernels>().gather_patches({&planes_[row * patch.y * plane_width_], runs_.data(),
                                            Index(runs_.size()), patch.width, tile.width, patch.x},
                                           &patches_[row * tile.width * size]);
  }
}

void Coder::respond(Index image, Rect tile, float* responses, Index pitch) {
  const Index count = tile.area(), size = layer_.filters.inputs();
  const Index strip = winograd_ ? winograd_->rows() : 1, rows = round_up(tile.height, strip);
  const bool normalizes = layer_.contrast_floor > 0;
  load(image, tile, winograd_ ? rows - strip + winograd_->reach() : 0);
  gains_.assign(rows * tile.width, 1.0f);
  if (normalizes || layer_.whitening || !winograd_) gather(tile);
  if (normalizes) {
    kernels<CodingKernels>().normalize(patches_.data(), count, size, layer_.contrast_floor,
                                       gains_.data());
  }
  if (layer_.whitening) {
    grow(whitened_, count * round_up(size, kMaxLanes));
    layer_.whitening->apply(patches_.data(), count, whitened_.data(), round_up(size, kMaxLanes));
  }
  if (!winograd_) return layer_.filters.apply(patches_.data(), count, responses, pitch);
  // Filters of zero mean ignore a patch's mean, which leaves only its gain to apply.
  for (Index y = 0; y < rows; y += strip) {
    winograd_->apply({&planes_[y * plane_width_], winograd_->reach(), plane_width_, plane_width_},
                     plane_stride_, tile.width, &gains_[y * tile.width],
                     responses + y * tile.width * pitch, pitch, scratch_);
  }
}

void Coder::code(Index image, Rect tile, float* codes, Index pitch) {
  const CodingKernels& steps = kernels<CodingKernels>();
  const Index count = tile.area(), size = layer_.filters.inputs(), atoms = layer_.filters.outputs();
  const Index whitened_pitch = round_up(size, kMaxLanes);
  respond(image, tile, codes, pitch);
  grow(spreads_, count);
  for (Index i = 0; i < count; ++i) {
    float* row = codes + i * pitch;
    const float* whitened = layer_.whitening ? &whitened_[i * whitened_pitch] : nullptr;
    switch (layer_.coding) {
      case Coding::rectifier:
        spreads_[i] = steps.rectify(row, atoms, layer_.parameter);
        break;
      case Coding::soft_threshold:
        steps.split(row, atoms, layer_.parameter);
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
      case Coding::locally_linear:
        code_locally(layer_, whitened, row);
        break;
    }
  }
}

}  // namespace sf
