// What every binding needs: array types, argument checks, and a team that runs without the GIL.
#pragma once

#include <pybind11/native_enum.h>
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "drivers/runtime/require.hpp"
#include "drivers/runtime/team.hpp"

namespace sf {

namespace py = pybind11;

// An argument that is read: converted to a C-ordered array of T if it is not one.
template <class T>
using Input = py::array_t<T, py::array::c_style | py::array::forcecast>;

// An array that is written. As an argument it must be bound with `noconvert()`.
template <class T>
using Output = py::array_t<T, py::array::c_style>;

// Calls `body(team)` with the GIL released. The team answers Ctrl-C.
template <class Body>
auto with_team(int threads, Body body) {
  const Team team(threads, [] {
    py::gil_scoped_acquire locked;
    if (PyErr_CheckSignals() != 0) throw py::error_already_set();
  });
  py::gil_scoped_release unlocked;
  return body(team);
}

}  // namespace sf
