// The instruction sets, and how a family of kernels publishes one table of functions for each.
//
// Headers in this folder are seen both by drivers and by code compiled for AVX. They hold plain
// data only: the linker would merge the copies of an inline function, and could keep the one that
// an old CPU cannot run.
#pragma once

#include <cstddef>
#include <cstdint>

namespace sf {

using Index = std::ptrdiff_t;

// VNNI adds just one instruction, for products of bytes, so only the 8-bit kernels are compiled for
// it.
enum class Isa { baseline, avx2, avx512, avx512_vnni };

// Floats in the widest vector of any instruction set. Drivers align and pad buffers to it.
constexpr Index kMaxLanes = 16;

template <class Table, Isa isa>
const Table& table_for();

}  // namespace sf

#define SF_DECLARE_KERNELS(Table)                 \
  template <>                                     \
  const Table& table_for<Table, Isa::baseline>(); \
  template <>                                     \
  const Table& table_for<Table, Isa::avx2>();     \
  template <>                                     \
  const Table& table_for<Table, Isa::avx512>()

#define SF_DEFINE_KERNELS(Table, ...)            \
  template <>                                    \
  const Table& table_for<Table, Isa::SF_ISA>() { \
    static constexpr Table table{__VA_ARGS__};   \
    return table;                                \
  }
