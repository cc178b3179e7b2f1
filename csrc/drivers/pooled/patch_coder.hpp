// Turns the patches of one tile into codes, in one thread's scratch memory.
#pragma once

#include <optional>

#include "drivers/conv/winograd.hpp"
#include "kernels/coding.hpp"

namespace sf {

// For triangle, vq and llc, a filter's response is its atom's squared distance from
// the whitened patch, minus that patch's squared norm. `linear` keeps the responses. With `sparse`,
// the caller has solved for the codes: they are the images' channels, and the filters have no
// weights.
enum class Coding { rectifier, soft_threshold, cosine, triangle, vq, llc, linear, sparse };

struct PatchCoding {
  Rect patch;                       // its y and x are the strides
  float contrast_floor;             // added to a patch's variance; 0 leaves patches as they are
  Affine filters;                   // of zero mean, if patches are normalised
  std::optional<Affine> whitening;  // for the codings that need the whitened patch's norm
  Coding coding;
  float parameter;           // the rectifier's slope, the threshold, or the ridge of llc
  Index neighbours;          // for llc
  std::vector<float> atoms;  // for llc: (filters, inputs)

  bool is_two_sided() const { return coding == Coding::soft_threshold || coding == Coding::cosine; }
  Index maps() const { return filters.outputs() * (is_two_sided() ? 2 : 1); }
};

class PatchCoder {
 public:
  PatchCoder(const PatchCoding& settings, const Winograd* winograd, const ImageBatch& images)
      : settings_(settings), winograd_(winograd), images_(images) {}

  // Writes one row of codes for each position of the tile. There must be room for whole strips.
  void code(Index image, Rect tile, float* codes, Index pitch);
  // With the rectifier: the mean and variance of each of those rows.
  const MeanAndVariance* moments() const { return moments_.data(); }

 private:
  void load(Index image, Rect tile, Index rows);
  void whiten(Rect tile);
  void measure_gains(Rect tile);
  void copy_codes(Index image, Rect tile, float* codes, Index pitch) const;
  void respond(Index image, Rect tile, float* responses, Index pitch);

  const PatchCoding& settings_;
  const Winograd* winograd_;
  const ImageBatch& images_;
  Index plane_width_ = 0, plane_stride_ = 0;
  Buffer<float> planes_, patches_, whitened_, gains_, row_gains_;
  std::vector<Index> runs_, offsets_;  // from a patch's corner to its rows, and to its values
  std::vector<MeanAndVariance> moments_;
  Winograd::Scratch scratch_;
};

}  // namespace sf
