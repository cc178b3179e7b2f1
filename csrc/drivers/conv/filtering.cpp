#include "drivers/conv/filtering.hpp"

#include "drivers/conv/strip_runner.hpp"
#include "drivers/conv/word_runner.hpp"

namespace sf {
namespace {

// Small images are handed out several at a time, so that threads seldom contend for the next task.
constexpr double kCyclesPerTask = 1e5;
constexpr Index kMinTileArea = 1024;

// Calls `visit(cascade, image, tile)` for every tile. With the direct method a pixel's result does
// not depend on its tile, so tiles can then shrink until each thread has several.
template <class Visit>
void for_each_tile(const Team& team, const Network& network, const ImageBatch& images,
                   Visit visit) {
  const double pixels = double(images.count) * images.height() * images.width();
  const double cycles = pixels * cycles_per_pixel(network);
  const int threads = team.threads_for(cycles);
  const bool shrinks = threads > 1 && std::ranges::all_of(network, [](const Stage& stage) {
                         return stage.method == Stage::kTaps;
                       });
  const double share = shrinks ? pixels / (4 * threads) : Tiling::kArea;
  const double fitting = 3.0 * Tiling::kArea / std::max<Index>(images.channels(), 3);
  const Tiling tiles(images.height(), images.width(),
                     Index(std::max<double>(std::min(share, fitting), kMinTileArea)));
  const Index items = images.count * tiles.count();
  const Index items_per_task = Index(kCyclesPerTask * items / std::max(cycles, 1.0)) + 1;
  // Planning a tile's shape costs about as much as a short filter, so a thread keeps to one tile
  // for a run of images.
  constexpr Index kImagesPerRun = 16;
  team.run(divide_up(items, items_per_task), cycles, [&] {
    return [&, cascade = Cascade(network, images)](Index task) mutable {
      const Index end = std::min(items, (task + 1) * items_per_task);
      for (Index item = task * items_per_task; item < end; ++item) {
        const Index first_image = item / (kImagesPerRun * tiles.count()) * kImagesPerRun;
        const Index run_length = std::min(kImagesPerRun, images.count - first_image);
        const Index in_run = item - first_image * tiles.count();
        visit(cascade, first_image + in_run % run_length, tiles.edges_first(in_run / run_length));
      }
    };
  });
}

// ORs each code with its neighbours to the right and below. `wide` ends in a row of zeros.
void widen_by_one(unsigned char* __restrict map, Index bytes, Index item, Index row,
                  const unsigned char* __restrict inside, unsigned char* __restrict wide) {
  for (Index i = 0; i < bytes - item; ++i) wide[i] = map[i] | (map[i + item] & inside[i]);
  for (Index i = bytes - item; i < bytes; ++i) wide[i] = map[i];
  for (Index i = 0; i < bytes; ++i) map[i] = wide[i] | wide[i + row];
}

}  // namespace

Network make_network(const std::vector<FilterBanks>& stages, bool separable) {
  Network network;
  for (const FilterBanks& banks : stages) network.emplace_back(banks, separable);
  return network;
}

Network make_hash_network(const std::vector<FilterBanks>& stages, bool separable, bool as_bytes,
                          bool settles_ties, Index height, Index width) {
  const bool ties = settles_ties && std::ranges::any_of(stages, can_tie);
  if (!ties || as_bytes) {
    Network network = make_network(stages, separable);
    bool is_exact = true;  // integer arithmetic keeps its ties without a threshold
    for (Stage& stage : network) {
      if (as_bytes) use_words(stage);
      if (stage.method == Stage::kTaps) use_strips_if_faster(stage, height, width);
      is_exact &= stage.method == Stage::kWords;
    }
    if (!ties || is_exact) return network;
  }
  // The thresholds cover the rounding of the direct method only. Winograd's is far larger.
  Network network;
  for (FilterBanks banks : stages) {
    const std::vector<float> scaled = with_unit_norms(banks);
    banks.values = scaled.data();
    network.emplace_back(banks, separable);
  }
  network.back().has_tie_thresholds = true;
  return network;
}

void correlate(const Team& team, const Network& network, const ImageBatch& images, float* maps) {
  const auto copy = kernels<PixelKernels>().copy_floats;
  const Index count = map_count(network, network.size()), width = images.width();
  const Index area = images.height() * width;
  for_each_tile(team, network, images, [&](Cascade& cascade, Index image, Rect tile) {
    float* corner = maps + image * count * area + tile.y * width + tile.x;
    const auto sink = [&](Index map, PlaneView<const float> responses) {
      copy(responses, corner + map * area, width, area * sizeof(float));
    };
    cascade.maps(image, tile, std::cref(sink));
  });
}

void encode(const Team& team, const Network& network, const ImageBatch& images,
            const CodeArray& codes) {
  const PixelKernels& pixels = kernels<PixelKernels>();
  const Index map_bytes = codes.height * codes.width * codes.item_size();
  for_each_tile(team, network, images, [&](Cascade& cascade, Index image, Rect tile) {
    const auto sink = [&](Index map, PlaneView<const std::uint32_t> bits) {
      char* corner = codes.map(image, map) + (tile.y * codes.width + tile.x) * codes.item_size();
      codes.wide ? pixels.copy_shorts(bits, reinterpret_cast<std::uint16_t*>(corner), codes.width,
                                      map_bytes)
                 : pixels.copy_bytes(bits, reinterpret_cast<std::uint8_t*>(corner), codes.width,
                                     map_bytes);
    };
    cascade.codes(image, tile, std::cref(sink));
  });
}

void pool_codes(const Team& team, const CodeArray& codes, Index size) {
  const Index item = codes.item_size(), row = codes.width * item, bytes = codes.height * row;
  // A map is shifted as a whole, and this mask keeps a row's start out of the row before.
  std::vector<unsigned char> inside(bytes, 0xff);
  for (Index end = row; end <= bytes; end += row) std::fill_n(&inside[end - item], item, 0);
  const Index maps = codes.count * codes.maps, maps_per_task = divide_up(1 << 16, bytes);
  team.run(divide_up(maps, maps_per_task), 0.2 * maps * bytes * (size - 1), [&] {
    return [&, wide = std::vector<unsigned char>(bytes + row)](Index task) mutable {
      for (Index i = task * maps_per_task; i < std::min(maps, (task + 1) * maps_per_task); ++i) {
        auto* map = reinterpret_cast<unsigned char*>(codes.map(i / codes.maps, i % codes.maps));
        for (Index step = 1; step < size; ++step) {
          widen_by_one(map, bytes, item, row, inside.data(), wide.data());
        }
      }
    };
  });
}

void extract_patches(const Team& team, const ImageBatch& images, Rect patch, float* patches) {
  const auto gather = kernels<PixelKernels>().gather_patches;
  const Index width = images.width(), channels = images.channels();
  const Index rows = (images.height() - patch.height) / patch.y + 1;
  const Index columns = (width - patch.width) / patch.x + 1, size = channels * patch.area();
  const Index band = std::min(rows, divide_up(Tiling::kArea, width * patch.y));
  const Index bands = divide_up(rows, band);
  const Index plane_stride = ((band - 1) * patch.y + patch.height) * width;
  std::vector<Index> runs;
  for (Index c = 0; c < channels; ++c) {
    for (Index i = 0; i < patch.height; ++i) runs.push_back(c * plane_stride + i * width);
  }
  team.run(images.count * bands, double(images.count) * rows * columns * size, [&] {
    return [&, planes = Buffer<float>(channels * plane_stride + kMaxLanes)](Index task) mutable {
      const Index image = task / bands, first = task % bands * band;
      const Index count = std::min(band, rows - first);
      images.load(image, {first * patch.y, 0, (count - 1) * patch.y + patch.height, width},
                  planes.data(), width, plane_stride);
      for (Index row = 0; row < count; ++row) {
        gather({&planes[row * patch.y * width], runs.data(), Index(runs.size()), patch.width,
                columns, patch.x},
               patches + (image * rows + first + row) * columns * size);
      }
    };
  });
}

}  // namespace sf
