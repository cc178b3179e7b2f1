// Like std::shuffle, but in the same order with every standard library.
#pragma once

#include <cstdint>
#include <random>
#include <vector>

namespace sf {

template <class T>
void shuffle(std::vector<T>& values, std::mt19937& random) {
  for (std::uint64_t i = values.size(); i > 1; --i)
    std::swap(values[i - 1], values[random() * i >> 32]);
}

}  // namespace sf
