#include "kernels/pixels.hpp"

#include "kernels/tails.hpp"

namespace sf {
namespace {

template <class From, class To>
SF_INLINE void convert_row(const From* from, To* to, Index count) {
  if constexpr (std::is_same_v<From, float> && std::is_same_v<To, float>) {
    if (count < kLanes) return store(to, load(from, count), count);
  }
  cover<kLanes>(
      count, [&](Index i) { convert<kLanes>(from + i, to + i); },
      [&](Index i) { to[i] = To(from[i]); });
}

template <class From, class To>
void copy_window(Window<const From> from, To* to, Index pitch, Index ahead) {
  for (Index y = 0; y < from.height; ++y) {
    if (ahead) prefetch_ahead(to + y * pitch, from.width * sizeof(To), ahead);
    convert_row(from.data + y * from.pitch, to + y * pitch, from.width);
  }
}

// Splits a row of three interleaved channels. The fixed trip count lets the compiler shuffle.
template <class T>
SF_INLINE void split_row(const T* from, Index count, float* __restrict red, float* __restrict green,
                         float* __restrict blue) {
  cover<kLanes>(
      count,
      [&](Index x) {
        float mixed[3 * kLanes];
        SF_UNROLL
        for (int i = 0; i < 3; ++i) convert<kLanes>(from + 3 * x + i * kLanes, mixed + i * kLanes);
        float planar[3][kLanes];
        SF_KEEP_LOOP
        for (Index i = 0; i < kLanes; ++i) {
          planar[0][i] = mixed[3 * i];
          planar[1][i] = mixed[3 * i + 1];
          planar[2][i] = mixed[3 * i + 2];
        }
        store(red + x, load(planar[0]));
        store(green + x, load(planar[1]));
        store(blue + x, load(planar[2]));
      },
      [&](Index x) {
        red[x] = float(from[3 * x]);
        green[x] = float(from[3 * x + 1]);
        blue[x] = float(from[3 * x + 2]);
      });
}

// The largest magnitude's bits, which order as the magnitudes do, with NaN above infinity.
SF_INLINE Ints widest(Ints so_far, const float* row, Index count) {
  const auto magnitude = [](Floats values) {
    return simd::bitwise_cast<std::int32_t>(values) & Ints(0x7fffffff);
  };
  sweep(count,
        [&](Index x, auto lanes) { so_far = simd::max(so_far, magnitude(load(row + x, lanes))); });
  return so_far;
}

template <class T>
bool load_typed(const PixelView& view, float* planes, Index pitch, Index plane_stride) {
  constexpr Index kSize = sizeof(T);
  const Index width = view.width, step = view.column_stride / kSize;
  const bool interleaved = view.channels == 3 && step == 3 && view.channel_stride == kSize;
  Ints largest(0);
  for (Index y = 0; y < view.height; ++y) {
    const T* row = reinterpret_cast<const T*>(view.data + y * view.row_stride);
    float* to = planes + y * pitch;
    if (step == view.channels) prefetch_ahead(row, width * step * kSize, view.image_stride);
    if (interleaved) split_row(row, width, to, to + plane_stride, to + 2 * plane_stride);
    for (Index c = 0; c < view.channels; ++c, to += plane_stride) {
      const T* from = row + c * (view.channel_stride / kSize);
      if (step == 1) {
        convert_row(from, to, width);
      } else if (!interleaved) {
        for (Index x = 0; x < width; ++x) to[x] = float(from[x * step]);
      }
      if constexpr (std::is_floating_point_v<T>) {
        // Floats are read at their source, which spares waiting for the stores.
        const bool as_given = std::is_same_v<T, float> && step == 1;
        largest = widest(largest, as_given ? reinterpret_cast<const float*>(from) : to, width);
      }
    }
  }
  return simd::all(largest <= simd::bitwise_cast<std::int32_t>(Floats(kMaxPixel)));
}

bool load_planes(const PixelView& view, float* planes, Index pitch, Index plane_stride) {
  static constexpr decltype(&load_planes) kByType[] = {
      load_typed<std::uint8_t>,  load_typed<std::uint16_t>, load_typed<std::uint32_t>,
      load_typed<std::uint64_t>, load_typed<std::int8_t>,   load_typed<std::int16_t>,
      load_typed<std::int32_t>,  load_typed<std::int64_t>,  load_typed<float>,
      load_typed<double>};
  return kByType[int(view.type)](view, planes, pitch, plane_stride);
}

// A run is copied as whole vectors, and the next run overwrites the excess.
void gather_patches(PatchRow row, float* patches) {
  const float* end = patches + row.count * row.runs * row.run_length;
  for (Index patch = 0; patch < row.count; ++patch) {
    for (Index run = 0; run < row.runs; ++run, patches += row.run_length) {
      const float* from = row.planes + patch * row.stride + row.run_offsets[run];
      if (end - patches < row.run_length + kLanes) {
        std::memcpy(patches, from, row.run_length * sizeof(float));
        continue;
      }
      for (Index i = 0; i < row.run_length; i += kLanes) store(patches + i, load(from + i));
    }
  }
}

}  // namespace

SF_DEFINE_KERNELS(PixelKernels, load_planes, copy_window<float, float>, copy_window<float, double>,
                  copy_window<std::uint32_t, std::uint8_t>,
                  copy_window<std::uint32_t, std::uint16_t>, gather_patches)

}  // namespace sf
