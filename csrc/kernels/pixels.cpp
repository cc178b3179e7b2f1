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
void copy_window(PlaneView<const From> from, To* to, Index pitch, Index ahead) {
  for (Index y = 0; y < from.height; ++y) {
    if (ahead) prefetch_ahead(to + y * pitch, from.width * sizeof(To), ahead);
    convert_row(from.data + y * from.pitch, to + y * pitch, from.width);
  }
}

// Splits a row of interleaved channels. The fixed trip count lets the compiler shuffle.
template <int kChannels, class T>
void split_row(const T* from, Index count, float* to, Index plane_stride) {
  cover<kLanes>(
      count,
      [&](Index x) {
        float mixed[kChannels * kLanes];
        SF_UNROLL
        for (int c = 0; c < kChannels; ++c)
          convert<kLanes>(from + kChannels * x + c * kLanes, mixed + c * kLanes);
        float planar[kChannels][kLanes];
        SF_KEEP_LOOP
        for (Index i = 0; i < kLanes; ++i) {
          SF_UNROLL
          for (int c = 0; c < kChannels; ++c) planar[c][i] = mixed[kChannels * i + c];
        }
        SF_UNROLL
        for (int c = 0; c < kChannels; ++c) store(to + c * plane_stride + x, load(planar[c]));
      },
      [&](Index x) {
        for (int c = 0; c < kChannels; ++c)
          to[c * plane_stride + x] = float(from[kChannels * x + c]);
      });
}

// Turns negative once a value is too large. A magnitude's bits order as it does, with NaN last.
SF_INLINE Ints with_excess(Ints so_far, const float* row, Index count) {
  const Ints limit = simd::bitwise_cast<std::int32_t>(Floats(kMaxPixel));
  sweep(count, [&](Index x, auto lanes) {
    so_far |= limit - (simd::bitwise_cast<std::int32_t>(load(row + x, lanes)) & Ints(0x7fffffff));
  });
  return so_far;
}

struct Backwards {
  static constexpr std::uint32_t get(std::size_t lane, std::size_t lanes) {
    return lanes - 1 - lane;
  }
};

SF_INLINE void reverse_row(float* left, Index count) {
  const auto order = simd::make_batch_constant<std::uint32_t, Backwards, Floats::arch_type>();
  for (; count >= kLanes; left += kLanes, count -= 2 * kLanes) {
    float* right = left + count - kLanes;
    const Floats first = load(left), last = load(right);
    store(left, simd::swizzle(last, order));
    store(right, simd::swizzle(first, order));
  }
  for (float* right = left + count - 1; left < right; ++left, --right) {
    const float first = *left;
    *left = *right, *right = first;
  }
}

// A row of `width` pixels, `step` apart, at each of which `length` values lie side by side. Value k
// belongs to channel k % channels of output row k / channels.
template <class T>
struct Runs {
  const T* data;
  Index width, step, length, channels;
};

// Transposes runs into rows, a square of vectors at a time.
template <class T>
void transpose_runs(Runs<T> runs, float* planes, Index pitch, Index plane_stride) {
  // A vector may read on into the runs that follow in memory, but not past the last.
  const Index end = greater<Index>(0, (runs.width - 1) * runs.step) + runs.length;
  for (Index x = 0; x < runs.width; x += kLanes) {
    const Index lanes = lesser(kLanes, runs.width - x);
    float* row = planes + x;
    for (Index first = 0, channel = 0; first < runs.length; first += kLanes) {
      const Index count = lesser(kLanes, runs.length - first);
      alignas(64) float values[kLanes][kLanes];
      SF_KEEP_LOOP
      for (Index i = 0; i < kLanes; ++i) {
        const Index at = (x + lesser(i, lanes - 1)) * runs.step + first;
        if (at + kLanes <= end) {
          convert<kLanes>(runs.data + at, values[i]);
        } else {
          SF_KEEP_LOOP
          for (Index k = 0; k < kLanes; ++k)
            values[i][k] = k < count ? float(runs.data[at + k]) : 0;
        }
      }
      Floats square[kLanes];
      SF_UNROLL
      for (Index i = 0; i < kLanes; ++i) square[i] = load(values[i]);
      simd::transpose(square, square + kLanes);
      for (Index k = 0; k < count; ++k) {
        float* to = row + channel * plane_stride;
        lanes == kLanes ? store(to, square[k]) : store(to, square[k], lanes);
        if (++channel == runs.channels) channel = 0, row += pitch;
      }
    }
  }
}

// Loads the layouts whose values lie side by side along the rows or channels. Returns false for
// others.
template <class T>
bool load_across(const PixelView& view, float* planes, Index pitch, Index plane_stride) {
  constexpr Index kSize = sizeof(T), kMinValues = 4;
  const Index step = view.column_stride / kSize, channels = view.channels;
  const bool is_packed = channels == 1 || view.channel_stride == kSize;
  const auto load_each = [&](Index count, Index stride, Index to_stride, Index length, Index own) {
    for (Index i = 0; i < count; ++i) {
      const T* data = reinterpret_cast<const T*>(view.data + i * stride);
      transpose_runs<T>({data, view.width, step, length, own}, planes + i * to_stride, pitch,
                        plane_stride);
    }
    return true;
  };
  if (view.height >= kMinValues && is_packed && view.row_stride == channels * kSize) {
    return load_each(1, 0, 0, view.height * channels, channels);
  }
  if (view.height >= kMinValues && view.row_stride == kSize) {
    return load_each(channels, view.channel_stride, plane_stride, view.height, 1);
  }
  return is_packed && channels > kLanes / 2 && kLanes > 4 &&
         load_each(view.height, view.row_stride, pitch, channels, channels);
}

template <class T>
bool load_typed(const PixelView& view, float* planes, Index pitch, Index plane_stride) {
  constexpr Index kSize = sizeof(T);
  const Index width = view.width, given_step = view.column_stride / kSize;
  // A mirrored row is read from its other end, and then reversed.
  const bool mirrored = given_step < 0;
  const Index step = mirrored ? -given_step : given_step;
  // With four lanes, shuffles are slower than reading value by value.
  const bool interleaved =
      kLanes > 4 && step >= 2 && step <= 4 && view.channels == step && view.channel_stride == kSize;
  const bool loaded =
      step != 1 && !interleaved && load_across<T>(view, planes, pitch, plane_stride);
  if (loaded && !std::is_floating_point_v<T>) return true;
  Ints excess(0);
  for (Index y = 0; y < view.height; ++y) {
    const T* row = reinterpret_cast<const T*>(view.data + y * view.row_stride);
    const T* lowest = mirrored ? row - (width - 1) * step : row;
    float* to = planes + y * pitch;
    if (step == view.channels) prefetch_ahead(lowest, width * step * kSize, view.image_stride);
    if (interleaved) {
      (step == 2   ? split_row<2, T>
       : step == 3 ? split_row<3, T>
                   : split_row<4, T>)(lowest, width, to, plane_stride);
    }
    for (Index c = 0; c < view.channels; ++c, to += plane_stride) {
      const Index channel = c * (view.channel_stride / kSize);
      if (step == 1) {
        convert_row(lowest + channel, to, width);
      } else if (!interleaved && !loaded) {
        for (Index x = 0; x < width; ++x) to[x] = float(row[channel + x * given_step]);
      }
      if constexpr (std::is_floating_point_v<T>) {
        // Floats are checked at their source, which avoids waiting for the stores.
        const bool as_given = std::is_same_v<T, float> && step == 1;
        excess = with_excess(
            excess, as_given ? reinterpret_cast<const float*>(lowest + channel) : to, width);
      }
      if (mirrored && (step == 1 || interleaved)) reverse_row(to, width);
    }
  }
  return simd::all(excess >= Ints(0));
}

bool load_planes(const PixelView& view, float* planes, Index pitch, Index plane_stride) {
  static constexpr decltype(&load_planes) kByType[] = {
      load_typed<std::uint8_t>,  load_typed<std::uint16_t>, load_typed<std::uint32_t>,
      load_typed<std::uint64_t>, load_typed<std::int8_t>,   load_typed<std::int16_t>,
      load_typed<std::int32_t>,  load_typed<std::int64_t>,  load_typed<float>,
      load_typed<double>};
  // Rows and channels that run backwards in memory are read forwards, and written backwards.
  PixelView ahead = view;
  const auto face_forwards = [&](Index count, Index& stride, Index& to_stride) {
    if (stride >= 0) return;
    ahead.data += (count - 1) * stride, planes += (count - 1) * to_stride;
    stride = -stride, to_stride = -to_stride;
  };
  face_forwards(view.height, ahead.row_stride, pitch);
  face_forwards(view.channels, ahead.channel_stride, plane_stride);
  return kByType[int(view.type)](ahead, planes, pitch, plane_stride);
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
