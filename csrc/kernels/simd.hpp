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
#define SF_UNROLL _Pragma("GCC unroll 32")
#else
#define SF_INLINE __forceinline
#define SF_UNROLL
#endif

namespace sf {
namespace {

namespace simd = xsimd;

template <class T>
using Vector = simd::batch<T>;
using Floats = Vector<float>;
using Doubles = Vector<double>;
using Ints = Vector<std::int32_t>;
using Words = Vector<std::uint32_t>;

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

SF_INLINE void prefetch([[maybe_unused]] const void* address) {
#if defined(__GNUC__)
  __builtin_prefetch(address);
#endif
}

}  // namespace
}  // namespace sf
