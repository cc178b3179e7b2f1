// Runs one tile of one image through every stage of a network, depth first, in one thread's
// scratch memory. Each finished map is handed to a sink while it is still in the cache.
#pragma once

#include <functional>
#include <vector>

#include "drivers/images.hpp"
#include "drivers/stage.hpp"

namespace sf {

using Network = std::vector<Stage>;

// The number of maps that the first `depth` stages make of an image.
Index map_count(const Network& network, std::size_t depth);
// Roughly what one pixel costs on its way through the network.
double cycles_a_pixel(const Network& network);

class Cascade {
 public:
  using MapSink = std::function<void(Index map, Window<const float> responses)>;
  using CodeSink = std::function<void(Index map, Window<const std::uint32_t> codes)>;

  Cascade(const Network& network, const ImageBatch& images);

  // With no stages, the one map is the image, its channels `plane_stride()` apart.
  void maps(Index image, Rect tile, const MapSink& sink);
  // One code a pixel for each map that enters the last stage.
  void codes(Index image, Rect tile, const CodeSink& sink);

  Index plane_stride() const { return plane_stride_; }

 private:
  struct Cover {
    std::vector<std::int32_t> starts;
    Positions positions() const { return {starts.data(), Index(starts.size()) - kSparePositions}; }
  };
  struct StagePlan {
    Index steps, row_factors, outputs;  // where its planes start in the scratch memory
    Index corner;                       // from a pixel to the first one that its taps read
    std::vector<Index> tap_offsets, column_offsets;
    Cover output_cover, row_factor_cover;
  };

  void load(Index image, Rect tile);
  void plan(const std::vector<Rect>& regions);
  Cover cover(Rect region) const;
  void subtract(Index to, Index from, Index difference);
  void take_steps(std::size_t depth, Index input);
  void run_stage(std::size_t depth, Index map, Index input);
  TapPass taps(const FilterGroup& group, const std::vector<Index>& offsets) const;
  Index at(Index y, Index x) const { return origin_ + y * pitch_ + x; }
  template <class T>
  Window<const T> tile_of(const T* plane) const {
    const Rect& tile = regions_.back();
    return {plane + at(tile.y, tile.x), tile.height, tile.width, pitch_};
  }

  const Network& network_;
  const ImageBatch& images_;
  const ConvolutionKernels& kernels_;
  const MapSink* map_sink_ = nullptr;
  const CodeSink* code_sink_ = nullptr;

  // What each stage reads, then the tile, all relative to the first region. Planes are zero
  // outside that region, and the gap after a row pads both it and the next.
  std::vector<Rect> regions_, next_regions_;
  Index pitch_ = 0, origin_ = 0, plane_stride_ = 0, steps_begin_ = 0, steps_count_ = 0;
  std::vector<StagePlan> plans_;
  Buffer<float> planes_;
  Buffer<std::uint32_t> mask_, codes_;
};

}  // namespace sf
