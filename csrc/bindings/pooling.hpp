// A view of the windows that Python lays out. The caller keeps the arrays alive.
#pragma once

#include <array>
#include <utility>

#include "bindings/common.hpp"
#include "drivers/image/pooling.hpp"

namespace sf {

// For each level, the (starts, weights) of its rows and of its columns.
using LevelArrays = std::vector<std::array<std::pair<Input<Index>, Input<float>>, 2>>;

Pooling make_pooling(const LevelArrays& levels, bool takes_maximum, Index height, Index width);

}  // namespace sf
