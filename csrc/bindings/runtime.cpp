#include "bindings/common.hpp"
#include "drivers/runtime/dispatch.hpp"
#include "kernels/peak.hpp"
#include "kernels/pixels.hpp"

// threadpoolctl tells this library from others named _core by this symbol.
extern "C" PYBIND11_EXPORT void shallowfast_core() {}

namespace sf {

void bind_runtime(py::module_& module) {
  module.attr("MAX_PIXEL") = kMaxPixel;
  module.def("supported_isas", supported_isas);
  module.def("active_isa", active_isa_name);
  module.def("set_isa", set_isa);
  module.def("shared_seconds", shared_seconds);
  module.def("allow_vnni", allow_vnni);
  module.def("multiply_add", [](Index rounds, int threads) {
    return with_team(threads, [&](const Team& team) {
      std::vector<double> done(threads);
      team.for_each(threads, double(rounds) * threads, [&](Index task) {
        float value = 0.5f;
        done[task] = kernels<PeakKernels>().multiply_add(rounds, &value);
      });
      return done.at(0) * threads;
    });
  });
}

}  // namespace sf
