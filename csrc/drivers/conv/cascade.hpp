// Runs one tile of one image through every stage of a network, depth first, in one thread's
// scratch memory. Each finished map is handed to a sink while it is still in the cache.
#pragma once

#include <functional>
#include <vector>

#include "drivers/conv/ties.hpp"

namespace sf {

// The number of maps that the first `depth` stages make of an image.
Index map_count(const Network& network, std::size_t depth);
// Roughly what one pixel costs on its way through the network.
double cycles_per_pixel(const Network& network);

class Cascade {
 public:
  using MapSink = std::function<void(Index map, PlaneView<const float> responses)>;
  using CodeSink = std::function<void(Index map, PlaneView<const std::uint32_t> codes)>;

  Cascade(const Network& network, const ImageBatch& images);

  // With no stages, the one map is the image, its channels `plane_stride()` apart.
  void maps(Index image, Rect tile, const MapSink& sink);
  // One code per pixel for each map that enters the last stage.
  void codes(Index image, Rect tile, const CodeSink& sink);

  Index plane_stride() const { return canvas_->plane_stride; }

 private:
  struct Step {
    std::shared_ptr<StageRunner> runner;
    Buffer<float> outputs;  // the maps of one pass
  };

  void load(Index image, Rect tile);
  void plan(const std::vector<Rect>& regions);
  void run_stage(std::size_t depth, Index map, const float* input);
  template <class T>
  PlaneView<const T> tile_of(const T* plane) const {
    const Rect& tile = regions_.back();
    return {plane + canvas_->at(tile.y, tile.x), tile.height, tile.width, canvas_->pitch};
  }

  const Network& network_;
  const ImageBatch& images_;
  const MapSink* map_sink_ = nullptr;
  const CodeSink* code_sink_ = nullptr;

  // What each stage reads, then the tile, all relative to the first region, which is the canvas.
  std::vector<Rect> regions_, next_regions_;
  std::shared_ptr<const Canvas> canvas_;
  std::vector<Step> steps_;
  Buffer<float> pixels_;
  Buffer<std::uint32_t> codes_;
  std::shared_ptr<TieThresholds> ties_;  // null if the network has none
  const float* thresholds_ = nullptr;
};

}  // namespace sf
