// Picks the instruction set at run time, and hands drivers its tables of kernels.
#pragma once

#include <string>
#include <vector>

#include "kernels/isa.hpp"

namespace sf {

// Names of the instruction sets that this CPU runs, the fastest last.
std::vector<std::string> supported_isas();
std::string active_isa_name();
Isa active_isa();
void set_isa(const std::string& name);
// Whether AVX-512 comes with its instruction for products of bytes. Tests can do without it.
bool uses_vnni();
void allow_vnni(bool allowed);

template <class Table>
const Table& kernels() {
#ifdef SF_HAS_AVX
  if (active_isa() == Isa::avx512) return table_for<Table, Isa::avx512>();
  if (active_isa() == Isa::avx2) return table_for<Table, Isa::avx2>();
#endif
  return table_for<Table, Isa::baseline>();
}

}  // namespace sf
