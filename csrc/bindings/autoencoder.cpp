#include "drivers/pooled/autoencoder.hpp"

#include "bindings/common.hpp"

namespace sf {
namespace {

void require_rows(const py::array& matrix, Index rows, Index width) {
  require(matrix.ndim() == 2 && matrix.shape(0) == rows && matrix.shape(1) == width,
          "a matrix does not fit the autoencoder");
}

Autoencoder make_autoencoder(const Output<float>& inputs, const Output<float>& targets, Index size,
                             Index units) {
  require(inputs.ndim() == 2 && inputs.shape(1) % kMaxLanes == 0 && inputs.shape(1) < (1 << 20) &&
              size > 0 && size <= inputs.shape(1) && units > 0,
          "inputs must be rows of whole vectors");
  require_rows(targets, inputs.shape(0), inputs.shape(1));
  return {inputs.data(), targets.data(), inputs.shape(0), size, inputs.shape(1), units};
}

py::tuple forward(Autoencoder& self, const Input<float>& encoder, const Input<float>& decoder,
                  const Input<float>& linear, int threads) {
  require_rows(encoder, self.units(), self.width());
  require_rows(decoder, self.units(), self.width());
  require_rows(linear, self.size(), self.width());
  Output<double> activations(self.units());
  double* sums = activations.mutable_data();
  const double error = with_team(threads, [&](const Team& team) {
    return self.forward(team, encoder.data(), decoder.data(), linear.data(), sums);
  });
  return py::make_tuple(error, activations);
}

// `gradients` has the rows of the encoder, the decoder and the linear part.
void backward(const Autoencoder& self, const Input<float>& decoder, const Input<float>& pulls,
              Output<float> gradients, int threads) {
  require_rows(decoder, self.units(), self.width());
  require_rows(gradients, 2 * self.units() + self.size(), self.width());
  require(pulls.size() == self.units(), "each unit must have a pull");
  float* data = gradients.mutable_data();
  const Index stride = self.units() * self.width();
  with_team(threads, [&](const Team& team) {
    self.backward(team, decoder.data(), pulls.data(), data, data + stride, data + 2 * stride);
  });
}

}  // namespace

void bind_autoencoder(py::module_& module) {
  using namespace py::literals;
  py::class_<Autoencoder>(module, "Autoencoder")
      .def(py::init(&make_autoencoder), "inputs"_a.noconvert(), "targets"_a.noconvert(), "size"_a,
           "units"_a, py::keep_alive<1, 2>(), py::keep_alive<1, 3>())
      .def("forward", forward)
      .def("backward", backward, "decoder"_a, "pulls"_a, "gradients"_a.noconvert(), "threads"_a);
}

}  // namespace sf
