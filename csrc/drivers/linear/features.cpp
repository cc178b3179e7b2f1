#include "drivers/linear/features.hpp"

#include <algorithm>
#include <numeric>

namespace sf {
namespace {

// The number of panels that share one reading of a slab. More would only need more memory for
// partial sums.
constexpr Index kPanelsAtOnce = 8;
constexpr double kMaxCyclesPerTask = 2e8;

}  // namespace

void score_rows(const Team& team, const Features& features, RowIndices rows, Panels panels,
                const void* weights, double* scores) {
  const Index count = rows.size(), slabs = features.slabs(), width = panels.width;
  std::fill_n(scores, count * panels.classes(), 0.0);
  if (count == 0) return;
  const Index panel_size = count * width;
  const std::unique_ptr<float[]> partials(
      new float[slabs * std::min(panels.count, kPanelsAtOnce) * panel_size]);
  for (Index first = 0; first < panels.count; first += kPanelsAtOnce) {
    const Panels some{std::min(kPanelsAtOnce, panels.count - first), width};
    const double cycles = features.cycles_per_row * count * some.count;
    // A slab's rows are split only as far as the threads need: each part reads the weights again.
    const int threads = team.threads_for(cycles);
    const Index wanted = std::max(threads > 1 ? divide_up(4 * threads, slabs) : 1,
                                  Index(cycles / slabs / kMaxCyclesPerTask) + 1);
    const Index part = divide_up(count, wanted), parts = divide_up(count, part);
    team.run(slabs * parts, cycles, [&] {
      return [&, reader = std::shared_ptr(features.reader())](Index task) {
        const Index slab = task / parts, begin = task % parts * part;
        const Index size = std::min(part, count - begin);
        reader->open(slab, rows.subspan(begin, size), some);
        for (Index panel = 0; panel < some.count; ++panel) {
          float* sums = &partials[(slab * some.count + panel) * panel_size + begin * width];
          std::fill_n(sums, size * width, 0.0f);
          const Index column = (first + panel) * features.columns() + features.slab_edges[slab];
          reader->score(static_cast<const char*>(weights) + column * width * features.weight_size,
                        sums);
        }
      };
    });
    constexpr Index kRowsPerTask = 64;
    team.for_each(
        divide_up(count, kRowsPerTask), 0.5 * slabs * some.count * panel_size, [&](Index task) {
          const Index end = std::min(count, (task + 1) * kRowsPerTask);
          for (Index piece = 0; piece < slabs * some.count; ++piece) {
            for (Index row = task * kRowsPerTask; row < end; ++row) {
              const float* from = &partials[piece * panel_size + row * width];
              double* to = scores + row * panels.classes() + (first + piece % some.count) * width;
              for (Index lane = 0; lane < width; ++lane) to[lane] += from[lane];
            }
          }
        });
  }
}

void add_rows(const Team& team, const Features& features, RowIndices rows, Panels panels,
              const float* coefficients, float* weights, double* squares) {
  const Index count = rows.size(), slabs = features.slabs(), width = panels.width;
  const Index classes = panels.classes(), groups = divide_up(panels.count, kPanelsAtOnce);
  std::fill_n(squares, classes, 0.0);
  if (count == 0) return;
  Buffer<float> by_panel(count * classes);
  for (Index row = 0; row < count; ++row) {
    for (Index panel = 0; panel < panels.count; ++panel) {
      std::copy_n(coefficients + row * classes + panel * width, width,
                  &by_panel[(panel * count + row) * width]);
    }
  }
  std::vector<double> partials(slabs * classes);
  const double cycles =
      (2 * features.cycles_per_row * count + 4.0 * features.columns()) * panels.count;
  team.run(slabs * groups, cycles, [&] {
    return [&, reader = std::shared_ptr(features.reader()),
            change = Buffer<float>()](Index task) mutable {
      const Index slab = task / groups, first = task % groups * kPanelsAtOnce;
      const Index begin = features.slab_edges[slab], size = features.slab_edges[slab + 1] - begin;
      const Panels some{std::min(kPanelsAtOnce, panels.count - first), width};
      change.resize(std::max<std::size_t>(change.size(), size * width));
      reader->open(slab, rows, some);
      for (Index panel = first; panel < first + some.count; ++panel) {
        reader->add(&by_panel[panel * count * width], change.data());
        panels.kernels().apply_change(change.data(), size,
                                      weights + (panel * features.columns() + begin) * width,
                                      &partials[slab * classes + panel * width]);
      }
    };
  });
  for (Index i = 0; i < slabs * classes; ++i) squares[i % classes] += partials[i];
}

void squared_norms(const Team& team, const Features& features, double* norms) {
  team.run(features.samples, features.cycles_per_row * features.samples, [&] {
    return [&, reader = std::shared_ptr(features.reader())](Index sample) {
      const std::int64_t row = sample;
      double total = 0;
      for (Index slab = 0; slab < features.slabs(); ++slab) {
        reader->open(slab, RowIndices(&row, 1), {1, 4});
        total += reader->squared_norm(0);
      }
      norms[sample] = total;
    };
  });
}

}  // namespace sf
