#include "drivers/histogram/csr_output.hpp"

#include <algorithm>
#include <mutex>
#include <stdexcept>

#include "drivers/histogram/band_counter.hpp"

namespace sf {
namespace {

struct Piece {
  Index index;
  const void* codes;
  const Band& band;
  Index first_column;
  Index end_of_task;  // one thread writes all the pieces up to this one
};

template <class Visit>
void for_each_piece(const Team& team, const Layout& layout, const CodeArray& codes, Visit visit) {
  const Index bands = layout.bands.size(), pieces = codes.count * codes.maps * bands;
  const double cycles = BandCounter::cycles(layout) * codes.count * codes.maps;
  // Long tasks keep threads from faulting in the same huge page of the output.
  const double task_cycles = std::min(cycles / (16 * team.threads_for(cycles)), 2e7);
  const Index pieces_per_task = Index(task_cycles / cycles * pieces) + 1;
  team.run(divide_up(pieces, pieces_per_task), cycles, [&] {
    return [&, counter = BandCounter(layout, codes.wide)](Index task) mutable {
      const Index end = std::min(pieces, (task + 1) * pieces_per_task);
      for (Index piece = task * pieces_per_task; piece < end; ++piece) {
        const Index image = piece / bands / codes.maps, map = piece / bands % codes.maps;
        const Band& band = layout.bands[piece % bands];
        visit(counter, Piece{piece, codes.map(image, map), band,
                             map * layout.map_width() + band.first_block * layout.bins, end});
      }
    };
  });
}

}  // namespace

void count_entries(const Team& team, const Layout& layout, const CodeArray& codes,
                   std::int64_t* sizes) {
  for_each_piece(team, layout, codes, [&](BandCounter& counter, const Piece& piece) {
    sizes[piece.index] = counter.count_entries(piece.codes, piece.band);
  });
}

template <class Column>
void write_entries(const Team& team, const Layout& layout, const CodeArray& codes,
                   const std::int64_t* starts, Column* columns, float* values) {
  for_each_piece(team, layout, codes, [&](BandCounter& counter, const Piece& piece) {
    const Index start = starts[piece.index];
    const auto require_size = [&](Index size) {
      if (size == starts[piece.index + 1] - start) return;
      throw std::invalid_argument("The codes changed while their histograms were being made.");
    };
    // Building writes past a row's end. That is harmless if this thread also writes the next row.
    if constexpr (std::is_same_v<Column, std::int32_t>) {
      if (start + BandCounter::room(piece.band) <= starts[piece.end_of_task]) {
        return require_size(counter.build(piece.codes, piece.band, Column(piece.first_column),
                                          columns + start, values + start));
      }
    }
    const SparseRow row = counter.build(piece.codes, piece.band);
    require_size(row.size);
    std::transform(
        row.columns, row.columns + row.size, columns + start,
        [first = Column(piece.first_column)](std::int32_t column) { return first + column; });
    std::copy_n(row.values, row.size, values + start);
  });
}

StagedEntries::StagedEntries(const Team& team, const Layout& layout, const CodeArray& codes,
                             std::int64_t* sizes) {
  std::mutex mutex;
  for_each_piece(team, layout, codes, [&](BandCounter& counter, const Piece& piece) {
    const SparseRow row = counter.build(piece.codes, piece.band);
    std::unique_lock lock(mutex);
    Run& run = runs_[piece.end_of_task];
    lock.unlock();
    sizes[piece.index] = row.size;
    run.values.insert(run.values.end(), row.values, row.values + row.size);
    const auto added = run.columns.insert(run.columns.end(), row.columns, row.columns + row.size);
    std::for_each(
        added, run.columns.end(),
        [first = std::int32_t(piece.first_column)](std::int32_t& column) { column += first; });
  });
}

void StagedEntries::copy(const Team& team, const std::int64_t* starts, std::int32_t* columns,
                         float* values) const {
  std::vector<Index> ends;
  for (const auto& [end, run] : runs_) ends.push_back(end);
  team.for_each(ends.size(), 2.0 * starts[ends.back()], [&](Index task) {
    const Run& run = runs_.at(ends[task]);
    const Index start = starts[ends[task]] - run.values.size();
    std::ranges::copy(run.columns, columns + start);
    std::ranges::copy(run.values, values + start);
  });
}

template void write_entries(const Team&, const Layout&, const CodeArray&, const std::int64_t*,
                            std::int32_t*, float*);
template void write_entries(const Team&, const Layout&, const CodeArray&, const std::int64_t*,
                            std::int64_t*, float*);

}  // namespace sf
