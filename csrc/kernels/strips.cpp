#include "kernels/strips.hpp"

#include "kernels/tap_tiles.hpp"
#include "kernels/winograd_rows.hpp"

namespace sf {
namespace {

// A pair of opposite points has the same even terms, and odd terms of opposite sign.
template <bool kDown>
void transform(const float* plane, Index pitch, Index strips, Index width, float* points,
               Index point_stride) {
  for (Index strip = 0; strip < strips;
       ++strip, plane += kStripRows * pitch, points += kPoints * point_stride) {
    for (Index x = 0; x < width; x += kLanes) {
      Floats rows[kPoints];
      Floats here = load(plane + x);
      SF_UNROLL
      for (int i = 0; i < kPoints; ++i) {
        const Floats below = load(plane + (i + 1) * pitch + x);
        rows[i] = (kDown ? below : load(plane + i * pitch + x + 1)) - here;
        here = below;
      }
      const auto terms = [&](int point, int parity) SF_INLINE_LAMBDA {
        Floats sum(0.0f);
        bool is_first = true;
        SF_UNROLL
        for (int i = parity; i < kPoints; i += 2) {
          const float factor = kPixelTransform.of[point][i];
          if (factor == 0) continue;
          sum = is_first ? Floats(factor) * rows[i] : simd::fma(Floats(factor), rows[i], sum);
          is_first = false;
        }
        return sum;
      };
      store(points + x, terms(0, 0));
      store(points + (kPoints - 1) * point_stride + x, terms(kPoints - 1, 1));
      SF_UNROLL
      for (int point = 1; point < kPoints - 1; point += 2) {
        const Floats even = terms(point, 0), odd = terms(point, 1);
        store(points + point * point_stride + x, even + odd);
        store(points + (point + 1) * point_stride + x, even - odd);
      }
    }
  }
}

const std::uint32_t* mask_flat(const float* planes, const PixelPair* steps, Index count,
                               Positions positions, const std::uint32_t* inside,
                               std::uint32_t* scratch) {
  const auto stays_flat = [&](UInts flat, Index at, PixelPair step) {
    const auto equal = load(planes + at + step.from) == load(planes + at + step.to);
    return simd::select(simd::batch_bool_cast<std::uint32_t>(equal), flat, UInts(0));
  };
  // In most places the middle step alone shows that the patch is not flat.
  const PixelPair middle = steps[count / 2];
  UInts anywhere(0);
  for (Index i = 0; i < positions.count; ++i) {
    anywhere |= stays_flat(load(inside + positions.starts[i]), positions.starts[i], middle);
  }
  if (simd::all(anywhere == UInts(0))) return inside;
  for (Index i = 0; i < positions.count; ++i) {
    const Index at = positions.starts[i];
    UInts flat = stays_flat(load(inside + at), at, middle);
    for (Index k = 0; k < count && simd::any(flat != UInts(0));) {
      for (const Index end = lesser(k + 6, count); k < end; ++k)
        flat = stays_flat(flat, at, steps[k]);
    }
    store(scratch + at, load(inside + at) ^ flat);
  }
  return scratch;
}

template <int kFilters, int kVectors, class Output>
void run_strip_tiles(const StripPass strips, const Taps<float> pass, Index first, Index end,
                     const std::int32_t* starts, const Output output) {
  constexpr bool kBits = std::is_same_v<Output, BitOutput>;
  alignas(64) float products[kPoints][kVectors][kFilters][kLanes];
  for (; first < end; first += kVectors) {
    Taps<float> own = pass;
    SF_KEEP_LOOP
    for (Index point = 0; point < kPoints; ++point) {
      run_tile<kFilters, kVectors>(own, starts + first,
                                   [&](int v, const Floats* sums) SF_INLINE_LAMBDA {
                                     SF_UNROLL
                                     for (int f = 0; f < kFilters; ++f)
                                       store(products[point][v][f], sums[f]);
                                   });
      own.planes += strips.point_stride, own.weights += own.taps * kPassWidth;
    }
    for (Index v = 0; v < lesser<Index>(kVectors, end - first); ++v) {
      const Index at = strips.destinations[first + v];
      UInts masks[kStripRows], bits[kStripRows];
      SF_UNROLL
      for (int i = 0; i < kStripRows; ++i)
        masks[i] = load(strips.mask + at + i * strips.pitch), bits[i] = UInts(0);
      SF_UNROLL_BY(2)
      for (int f = 0; f < kFilters; ++f) {
        for_each_row<kStripRows>(
            &products[0][0][0][0] + (v * kFilters + f) * kLanes, kVectors * kFilters * kLanes,
            [&](int i, Floats row) SF_INLINE_LAMBDA {
              if constexpr (kBits) {
                bits[i] = set_where_above(bits[i], UInts(1u << (output.top_bit - pass.slots[f])),
                                          row, Floats(0.0f));
              } else {
                store(output.planes + pass.slots[f] * output.plane_stride + at + i * strips.pitch,
                      row & simd::bitwise_cast<float>(masks[i]));
              }
            });
      }
      if constexpr (kBits) {
        SF_UNROLL
        for (int i = 0; i < kStripRows; ++i) {
          std::uint32_t* codes = output.codes + at + i * strips.pitch;
          store(codes, (bits[i] & masks[i]) | (output.overwrite ? UInts(0) : load(codes)));
        }
      }
    }
  }
}

template <class Output>
void run_strips(const StripPass& strips, Positions positions, Output all_output) {
  cut_into_tiles(
      strips.taps, positions.count, all_output,
      [&](auto filters, auto vectors, Taps<float> pass, Index first, Index count, Output output) {
        run_strip_tiles<filters(), vectors()>(strips, pass, first, first + count, positions.starts,
                                              output);
      });
}

}  // namespace

SF_DEFINE_KERNELS(StripKernels, transform<false>, transform<true>, mask_flat, run_strips<MapOutput>,
                  run_strips<BitOutput>)

}  // namespace sf
