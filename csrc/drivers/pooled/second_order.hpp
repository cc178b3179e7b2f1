// Second-order pooling: each cell's weighted sum of the products of all pairs of maps.
#pragma once

#include "drivers/image/pooling.hpp"
#include "drivers/runtime/scratch.hpp"

namespace sf {

class SecondOrder {
 public:
  // The totals of a cell are a square, of which only the upper triangle is complete.
  static Index square_pitch(Index maps) { return round_up(maps, kMaxLanes); }
  static Index square_size(Index maps) { return maps * square_pitch(maps); }
  static Index pairs(Index maps) { return maps * (maps + 1) / 2; }

  // Adds a tile to the totals of every `step`-th cell from `first` on.
  void add(const Pooling& pooling, const MapTile& tile, Index first, Index step, float* totals);

 private:
  void add_to_square(const MapTile& tile, float* square);

  // The positions of the tile that count in one cell.
  std::vector<Index> starts_;
  std::vector<float> weights_;
  Buffer<float> weighted_;
};

}  // namespace sf
