// Codes to a CSR matrix, piece by piece; a piece is one band of one map of one image. A large
// matrix takes two passes: the first counts, so that the second can write each piece in its final
// place.
#pragma once

#include <map>

#include "drivers/histogram/block_layout.hpp"
#include "drivers/histogram/code_array.hpp"
#include "drivers/runtime/team.hpp"

namespace sf {

// `sizes` has one entry per piece.
void count_entries(const Team& team, const Layout& layout, const CodeArray& codes,
                   std::int64_t* sizes);

// `starts` is the running total of the sizes, from zero. Column is int32_t or int64_t.
template <class Column>
void write_entries(const Team& team, const Layout& layout, const CodeArray& codes,
                   const std::int64_t* starts, Column* columns, float* values);

// One pass instead, for when copying the entries costs less than reading the codes again.
class StagedEntries {
 public:
  // Writes the pieces' sizes.
  StagedEntries(const Team& team, const Layout& layout, const CodeArray& codes,
                std::int64_t* sizes);
  void copy(const Team& team, const std::int64_t* starts, std::int32_t* columns,
            float* values) const;

 private:
  struct Run {
    std::vector<std::int32_t> columns;
    std::vector<float> values;
  };
  std::map<Index, Run> runs_;  // keyed by the index after their last piece
};

}  // namespace sf
