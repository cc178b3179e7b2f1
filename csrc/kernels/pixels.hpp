// Moves pixels between callers' arrays and the float planes that the other kernels work on.
#pragma once

#include "kernels/isa.hpp"

namespace sf {

enum class PixelType { u8, u16, u32, u64, i8, i16, i32, i64, f32, f64 };

// Filter responses to larger pixels could overflow float32.
constexpr float kMaxPixel = 1e30f;

// An image, or part of one, in a caller's array. Strides are in bytes.
struct PixelView {
  const char* data;
  PixelType type;
  Index height, width, channels;
  Index row_stride, column_stride, channel_stride, image_stride;
};

// A rectangle of values in scratch memory.
template <class T>
struct PlaneView {
  T* data;
  Index height, width, pitch;
};

// A row of `count` patches, `stride` apart. Each is made of runs of `run_length` floats.
struct PatchRow {
  const float* planes;  // readable for kMaxLanes floats beyond the last run
  const Index* run_offsets;
  Index runs, run_length, count, stride;
};

struct PixelKernels {
  // Writes one plane per channel. Returns false if a pixel is NaN or beyond kMaxPixel.
  bool (*load_planes)(const PixelView& view, float* planes, Index pitch, Index plane_stride);
  // Each also fetches the memory `ahead` bytes further on, where its next call will write.
  void (*copy_floats)(PlaneView<const float> from, float* to, Index pitch, Index ahead);
  void (*copy_doubles)(PlaneView<const float> from, double* to, Index pitch, Index ahead);
  void (*copy_bytes)(PlaneView<const std::uint32_t> from, std::uint8_t* to, Index pitch,
                     Index ahead);
  void (*copy_shorts)(PlaneView<const std::uint32_t> from, std::uint16_t* to, Index pitch,
                      Index ahead);
  void (*gather_patches)(PatchRow row, float* patches);
};
SF_DECLARE_KERNELS(PixelKernels);

}  // namespace sf
