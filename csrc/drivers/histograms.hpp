// Codes to a CSR matrix, in two passes: the first counts, so that the second can write each piece
// (one band of one map of one image) in its final place.
#pragma once

#include "drivers/codes.hpp"
#include "drivers/layout.hpp"
#include "drivers/team.hpp"

namespace sf {

// `sizes` has one entry a piece.
void count_entries(const Team& team, const Layout& layout, const CodeArray& codes,
                   std::int64_t* sizes);

// `starts` is the running total of the sizes, from zero. Column is int32_t or int64_t.
template <class Column>
void write_entries(const Team& team, const Layout& layout, const CodeArray& codes,
                   const std::int64_t* starts, Column* columns, float* values);

}  // namespace sf
