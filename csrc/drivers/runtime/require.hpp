#pragma once

#include <stdexcept>

namespace sf {

// Guards memory against a caller's mistake, and reaches Python as a ValueError. The Python layer
// checks first, and words the errors that users see.
inline void require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

}  // namespace sf
