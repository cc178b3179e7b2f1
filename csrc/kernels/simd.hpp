// The vector types of the instruction set being compiled, and the few primitives that xsimd lacks.
// Only kernel sources include this, and they define everything in an unnamed namespace.
#pragma once

#include <cstring>
#include <type_traits>

#include "kernels/isa.hpp"

// Each instruction set gets an xsimd namespace of its own, so no symbol is shared between them.
#define SF_JOIN_TOKENS(a, b) a##b
#define SF_JOIN(a, b) SF_JOIN_TOKENS(a, b)
#define xsimd SF_JOIN(xsimd_, SF_ISA)
#include <xsimd/xsimd.hpp>

#if defined(__GNUC__)
#define SF_INLINE inline __attribute__((always_inline))
#define SF_INLINE_LAMBDA __attribute__((always_inline))
#define SF_PRAGMA(text) _Pragma(#text)
#define SF_UNROLL_BY(count) SF_PRAGMA(GCC unroll count)
#else
#define SF_INLINE __forceinline
#define SF_INLINE_LAMBDA
#define SF_UNROLL_BY(count)
#endif
#define SF_UNROLL SF_UNROLL_BY(32)
#define SF_KEEP_LOOP SF_UNROLL_BY(1)

namespace sf {
namespace {

namespace simd = xsimd;

template <class T>
using Vector = simd::batch<T>;
using Floats = Vector<float>;
using Doubles = Vector<double>;
using Ints = Vector<std::int32_t>;
using UInts = Vector<std::uint32_t>;

constexpr Index kLanes = Floats::size;
constexpr int kRegisters = XSIMD_WITH_AVX512F || XSIMD_WITH_NEON64 ? 32 : 16;

template <class T>
SF_INLINE Vector<T> load(const T* from) {
  return Vector<T>::load_unaligned(from);
}

template <class T>
SF_INLINE void store(T* to, Vector<T> values) {
  values.store_unaligned(to);
}

// Stops the compiler from repeating a load in each instruction that uses the value.
template <class T>
SF_INLINE Vector<T> in_register(Vector<T> values) {
#if defined(__GNUC__) && defined(__x86_64__)
  asm("" : "+v"(values.data));
#endif
  return values;
}

template <class T>
SF_INLINE UInts set_where_above(UInts bits, UInts bit, Vector<T> values, Vector<T> threshold) {
  const auto above = values > threshold;
#if XSIMD_WITH_AVX512F
  return _mm512_mask_or_epi32(bits, above.data, bits, bit);
#else
  return bits | (UInts(simd::batch_bool_cast<std::uint32_t>(above).data) & bit);
#endif
}

// Adds to each lane the products of its four unsigned bytes with its four signed weights. The sum
// of two neighbouring products must fit 16 bits.
SF_INLINE Ints add_byte_products(Ints sum, Ints bytes, Ints weights) {
#if defined(__AVX512VNNI__) && defined(__GNUC__)
  // Given the intrinsic, GCC copies every sum to another register and back.
  asm("vpdpbusd %2, %1, %0" : "+v"(sum.data) : "v"(bytes.data), "v"(weights.data));
  return sum;
#elif defined(__AVX512VNNI__)
  return _mm512_dpbusd_epi32(sum, bytes, weights);
#elif XSIMD_WITH_AVX512F
  return sum + Ints(_mm512_madd_epi16(_mm512_maddubs_epi16(bytes, weights), _mm512_set1_epi16(1)));
#elif XSIMD_WITH_AVX2
  return sum + Ints(_mm256_madd_epi16(_mm256_maddubs_epi16(bytes, weights), _mm256_set1_epi16(1)));
#else
  using Shorts = Vector<std::int16_t>;
  const Shorts x = simd::bitwise_cast<std::int16_t>(bytes),
               w = simd::bitwise_cast<std::int16_t>(weights);
  const Shorts pairs = (x & Shorts(0xff)) * ((w << 8) >> 8) + ((x >> 8) & Shorts(0xff)) * (w >> 8);
  const Ints halves = simd::bitwise_cast<std::int32_t>(pairs);
  return sum + (halves >> 16) + ((halves << 16) >> 16);
#endif
}

// Casts kCount values to another type.
template <Index kCount, class From, class To>
SF_INLINE void convert(const From* __restrict from, To* __restrict to) {
#if XSIMD_WITH_AVX2
  // Compilers split a cast between lane widths into half-width steps; these take one or two.
  if constexpr (kCount == kLanes && sizeof(From) == 1 && sizeof(To) == 4) {
    const auto* bytes = reinterpret_cast<const __m128i*>(from);
#if XSIMD_WITH_AVX512F
    const __m128i narrow = _mm_loadu_si128(bytes);
    const Ints wide =
        std::is_signed_v<From> ? _mm512_cvtepi8_epi32(narrow) : _mm512_cvtepu8_epi32(narrow);
#else
    const __m128i narrow = _mm_loadl_epi64(bytes);
    const Ints wide =
        std::is_signed_v<From> ? _mm256_cvtepi8_epi32(narrow) : _mm256_cvtepu8_epi32(narrow);
#endif
    return store(to, simd::batch_cast<To>(wide));
  }
  if constexpr (kCount == kLanes && std::is_same_v<From, std::uint16_t> && sizeof(To) == 4) {
#if XSIMD_WITH_AVX512F
    const Ints wide =
        _mm512_cvtepu16_epi32(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(from)));
#else
    const Ints wide =
        _mm256_cvtepu16_epi32(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from)));
#endif
    return store(to, simd::batch_cast<To>(wide));
  }
  // The values must fit in the narrower type.
  if constexpr (kCount == kLanes && std::is_integral_v<From> && sizeof(From) == 4 &&
                sizeof(To) == 1) {
#if XSIMD_WITH_AVX512F
    return _mm_storeu_si128(reinterpret_cast<__m128i*>(to), _mm512_cvtepi32_epi8(load(from)));
#else
    const __m256i wide = load(from);
    const __m128i half =
        _mm_packs_epi32(_mm256_castsi256_si128(wide), _mm256_extracti128_si256(wide, 1));
    return _mm_storel_epi64(reinterpret_cast<__m128i*>(to), std::is_signed_v<To>
                                                                ? _mm_packs_epi16(half, half)
                                                                : _mm_packus_epi16(half, half));
#endif
  }
#else
  // Compilers take these value by value. Each is repeated to fill its lane, and shifted down.
  if constexpr (kCount == 4 && kLanes == 4 && sizeof(From) <= 2 && sizeof(To) == 4) {
    std::uint64_t word = 0;
    std::memcpy(&word, from, 4 * sizeof(From));
    auto narrow = simd::bitwise_cast<From>(Vector<std::uint64_t>(word));
    narrow = simd::zip_lo(narrow, narrow);
    if constexpr (sizeof(From) == 1) narrow = simd::zip_lo(narrow, narrow);
    using Lane = std::conditional_t<std::is_signed_v<From>, std::int32_t, std::uint32_t>;
    const auto wide = simd::bitwise_cast<Lane>(narrow) >> int(32 - 8 * sizeof(From));
    return store(to, simd::batch_cast<To>(simd::bitwise_cast<std::int32_t>(wide)));
  }
  if constexpr (kCount == 4 && kLanes == 4 && std::is_integral_v<From> && sizeof(From) == 4 &&
                sizeof(To) == 1) {
    const auto pairs = simd::bitwise_cast<std::uint64_t>(load(from) & Vector<From>(0xff));
    std::uint64_t halves[2];
    store(halves, pairs | pairs >> 24);
    const auto bytes = std::uint32_t((halves[0] & 0xffff) | halves[1] << 16);
    return void(std::memcpy(to, &bytes, 4));
  }
#endif
  if constexpr (kCount == kLanes && std::is_same_v<From, float> && std::is_same_v<To, float>) {
    return store(to, load(from));
  }
  SF_KEEP_LOOP
  for (Index i = 0; i < kCount; ++i) to[i] = To(from[i]);
}

template <class T>
constexpr T lesser(T a, T b) {
  return a < b ? a : b;
}

template <class T>
constexpr T greater(T a, T b) {
  return a < b ? b : a;
}

// Calls `body(std::integral_constant<int, count>)` for a run-time count in [1, kMax].
template <int kMax, class Body>
SF_INLINE void with_constant(Index count, Body body) {
  if constexpr (kMax > 1) {
    if (count < kMax) return with_constant<kMax - 1>(count, body);
  }
  body(std::integral_constant<int, kMax>());
}

// The policy for loop tails: `whole(i)` handles [i, i + kStep), and the last step overlaps the one
// before it, so it must be safe to repeat. Runs shorter than a step go through `single(i)`.
template <Index kStep, class Whole, class Single>
SF_INLINE void cover(Index count, Whole whole, Single single) {
  if (count < kStep) {
    for (Index i = 0; i < count; ++i) single(i);
    return;
  }
  for (Index i = 0; i < count - kStep; i += kStep) whole(i);
  whole(count - kStep);
}

#if XSIMD_WITH_AVX2 && !XSIMD_WITH_AVX512F
// For each set of lanes, their numbers in order, one per byte.
struct LaneLists {
  constexpr LaneLists() : of() {
    for (int set = 0; set < 256; ++set) {
      for (int lane = 7; lane >= 0; --lane) {
        if (set >> lane & 1) of[set] = of[set] << 8 | lane;
      }
    }
  }
  std::uint64_t of[256];
};
constexpr LaneLists kLaneLists;
#endif

// Writes the values whose key is not zero, and returns how many. It may write a whole vector.
SF_INLINE Index store_where(Ints keys, Ints values, void* to) {
#if XSIMD_WITH_AVX512F
  const __mmask16 set = _mm512_test_epi32_mask(keys, keys);
  _mm512_storeu_si512(to, _mm512_mask_compress_epi32(values, set, values));
  return _mm_popcnt_u32(set);
#elif XSIMD_WITH_AVX2
  const unsigned set = 0xff ^ _mm256_movemask_ps(_mm256_castsi256_ps(keys == Ints(0)));
  const __m256i lanes = _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(kLaneLists.of[set]));
  _mm256_storeu_si256(static_cast<__m256i*>(to), _mm256_permutevar8x32_epi32(values, lanes));
  return _mm_popcnt_u32(set);
#else
  std::int32_t lane_keys[kLanes], lane_values[kLanes];
  store(lane_keys, keys);
  store(lane_values, values);
  Index count = 0;
  SF_UNROLL
  for (Index lane = 0; lane < kLanes; ++lane) {
    std::memcpy(static_cast<std::int32_t*>(to) + count, lane_values + lane, sizeof(std::int32_t));
    count += lane_keys[lane] != 0;
  }
  return count;
#endif
}

SF_INLINE Index count_bits(std::uint64_t word) {
#if defined(__GNUC__)
  return __builtin_popcountll(word);
#else
  return simd::detail::popcount(word);
#endif
}

// Asks for a line to be brought into the cache of the given level.
template <int kLevel = 1>
SF_INLINE void prefetch([[maybe_unused]] const void* address) {
#if defined(__GNUC__)
  __builtin_prefetch(address, 0, 4 - kLevel);
#endif
}

// Prefetches the bytes that lie `ahead` of these. They need not exist.
template <int kLevel = 1>
SF_INLINE void prefetch_ahead(const void* bytes, Index count, Index ahead) {
  const auto first = reinterpret_cast<std::uintptr_t>(bytes) + ahead;
  for (Index at = 0; at < count; at += 64)
    prefetch<kLevel>(reinterpret_cast<const void*>(first + at));
}

}  // namespace
}  // namespace sf
