#include "drivers/histograms.hpp"

#include <algorithm>
#include <stdexcept>

#include "drivers/histogrammer.hpp"

namespace sf {
namespace {

// Calls `visit(histogrammer, piece, codes of the map, band, first column)` for every piece.
template <class Visit>
void for_each_piece(const Team& team, const Layout& layout, const CodeArray& codes, Visit visit) {
  const Index bands = layout.bands.size(), pieces = codes.count * codes.maps * bands;
  const double cycles = Histogrammer::cycles(layout) * codes.count * codes.maps;
  // Long tasks keep threads from faulting in the same huge page of the output.
  const double task_cycles = std::min(cycles / (16 * team.threads_for(cycles)), 2e7);
  const Index pieces_a_task = Index(task_cycles / cycles * pieces) + 1;
  team.run(divide_up(pieces, pieces_a_task), cycles, [&] {
    return [&, histogrammer = Histogrammer(layout, codes.wide)](Index task) mutable {
      const Index end = std::min(pieces, (task + 1) * pieces_a_task);
      for (Index piece = task * pieces_a_task; piece < end; ++piece) {
        const Index image = piece / bands / codes.maps, map = piece / bands % codes.maps;
        const Band& band = layout.bands[piece % bands];
        visit(histogrammer, piece, codes.map(image, map), band,
              map * layout.map_width() + band.first_block * layout.bins);
      }
    };
  });
}

}  // namespace

void count_entries(const Team& team, const Layout& layout, const CodeArray& codes,
                   std::int64_t* sizes) {
  for_each_piece(team, layout, codes,
                 [&](Histogrammer& histogrammer, Index piece, const void* map, const Band& band,
                     Index) { sizes[piece] = histogrammer.count_entries(map, band); });
}

template <class Column>
void write_entries(const Team& team, const Layout& layout, const CodeArray& codes,
                   const std::int64_t* starts, Column* columns, float* values) {
  for_each_piece(
      team, layout, codes,
      [&](Histogrammer& histogrammer, Index piece, const void* map, const Band& band, Index first) {
        const SparseRow row = histogrammer.build(map, band);
        if (row.size != starts[piece + 1] - starts[piece]) {
          throw std::invalid_argument("The codes changed while their histograms were being made.");
        }
        std::transform(row.columns, row.columns + row.size, columns + starts[piece],
                       [base = Column(first)](std::int32_t column) { return base + column; });
        std::copy_n(row.values, row.size, values + starts[piece]);
      });
}

template void write_entries(const Team&, const Layout&, const CodeArray&, const std::int64_t*,
                            std::int32_t*, float*);
template void write_entries(const Team&, const Layout&, const CodeArray&, const std::int64_t*,
                            std::int64_t*, float*);

}  // namespace sf
