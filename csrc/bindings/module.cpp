#include "bindings/common.hpp"

namespace sf {

void bind_runtime(py::module_& module);

}  // namespace sf

PYBIND11_MODULE(_core, module) {
  module.doc() = "The compiled core of shallowfast. Its public face is shallowfast.ops.";
  sf::bind_runtime(module);
}
