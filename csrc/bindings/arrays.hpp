// Views of NumPy arrays as the drivers' types. The caller keeps the arrays alive.
#pragma once

#include <string>

#include "bindings/common.hpp"
#include "drivers/histogram/block_layout.hpp"
#include "drivers/histogram/code_array.hpp"
#include "drivers/image/images.hpp"

namespace sf {

inline bool is_aligned(const py::array& array) {
  return array.flags() & py::detail::npy_api::NPY_ARRAY_ALIGNED_;
}

// `array` is (images, height, width, channels), with any strides.
inline ImageBatch image_batch(const py::array& array) {
  require(array.ndim() == 4 && array.size() > 0, "images must be a 4-D array that is not empty");
  require(array.shape(1) <= kMaxSide && array.shape(2) <= kMaxSide, "images are too large");
  const py::dtype dtype = array.dtype();
  const std::string name = dtype.kind() + std::to_string(dtype.itemsize());
  const std::string names[] = {"u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f4", "f8"};
  const auto found = std::find(std::begin(names), std::end(names), name);
  require(found != std::end(names) && (dtype.byteorder() == '=' || dtype.byteorder() == '|') &&
              is_aligned(array),
          "images must be aligned integers or floats in native byte order");
  const PixelView first{static_cast<const char*>(array.data()),
                        PixelType(found - names),
                        array.shape(1),
                        array.shape(2),
                        array.shape(3),
                        array.strides(1),
                        array.strides(2),
                        array.strides(3),
                        array.shape(0) > 1 ? array.strides(0) : 0};
  return {first, array.shape(0)};
}

inline CodeArray code_array(const py::array& array) {
  const bool wide = array.dtype().equal(py::dtype::of<std::uint16_t>());
  require(array.ndim() == 4 && array.size() > 0 && is_aligned(array) &&
              (wide || array.dtype().equal(py::dtype::of<std::uint8_t>())),
          "codes must be a 4-D array of uint8 or uint16 that is not empty");
  Index stride = array.itemsize();
  for (int axis = 3; axis > 0; stride *= array.shape(axis--)) {
    require(array.shape(axis) == 1 || array.strides(axis) == stride,
            "each image's codes must be contiguous");
  }
  return {static_cast<char*>(const_cast<void*>(array.data())),
          array.shape(0),
          array.shape(1),
          array.shape(2),
          array.shape(3),
          array.strides(0),
          wide};
}

// The caller vouches that every code is below the layout's number of bins.
inline CodeArray code_array(const py::array& array, const Layout& layout) {
  const CodeArray codes = code_array(array);
  require(codes.height == layout.height && codes.width == layout.width,
          "the codes are not of the layout's size");
  return codes;
}

}  // namespace sf
