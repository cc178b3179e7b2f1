// Scratch memory that is written before it is read, and that follows the largest need so far.
#pragma once

#if defined(__linux__)
#include <sys/mman.h>
#endif

#include "drivers/runtime/buffer.hpp"

namespace sf {

template <class T>
struct UnclearingAllocator : AlignedAllocator<T> {
  UnclearingAllocator() = default;
  template <class U>
  UnclearingAllocator(const UnclearingAllocator<U>&) {}
  void construct(T*) {}

  // Large blocks ask for huge pages, as NumPy's do: faulting in small ones can take longer than
  // the work that fills them.
  T* allocate(std::size_t count) {
    T* memory = AlignedAllocator<T>::allocate(count);
#if defined(__linux__)
    constexpr std::uintptr_t kPage = 1 << 16, kLarge = 1 << 22;
    if (count * sizeof(T) >= kLarge) {
      const std::uintptr_t start = (reinterpret_cast<std::uintptr_t>(memory) / kPage + 1) * kPage;
      madvise(reinterpret_cast<void*>(start), count * sizeof(T) - 2 * kPage, MADV_HUGEPAGE);
    }
#endif
    return memory;
  }
};

template <class T>
using UnclearedBuffer = std::vector<T, UnclearingAllocator<T>>;

template <class Values>
void grow(Values& values, Index size) {
  if (Index(values.size()) < size) values.resize(size);
}

}  // namespace sf
