#include "bindings/common.hpp"

namespace sf {

void bind_filtering(py::module_& module);
void bind_histograms(py::module_& module);
void bind_linear(py::module_& module);
void bind_pooling(py::module_& module);
void bind_autoencoder(py::module_& module);
void bind_pooled_layer(py::module_& module);
void bind_saliency(py::module_& module);
void bind_runtime(py::module_& module);
void bind_sparse(py::module_& module);
void bind_distances(py::module_& module);
void bind_anomaly(py::module_& module);

}  // namespace sf

PYBIND11_MODULE(_core, module) {
  module.doc() = "The compiled core of shallowfast. Its public face is shallowfast.ops.";
  sf::bind_filtering(module);
  sf::bind_histograms(module);
  sf::bind_linear(module);
  sf::bind_pooling(module);
  sf::bind_autoencoder(module);
  sf::bind_pooled_layer(module);
  sf::bind_saliency(module);
  sf::bind_runtime(module);
  sf::bind_sparse(module);
  sf::bind_distances(module);
  sf::bind_anomaly(module);
}
