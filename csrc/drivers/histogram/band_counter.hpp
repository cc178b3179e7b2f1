// Turns one band of one map of codes into a sparse row of features, in one thread's scratch memory.
#pragma once

#include "drivers/histogram/block_layout.hpp"
#include "drivers/runtime/buffer.hpp"
#include "kernels/linear.hpp"

namespace sf {

class BandCounter {
 public:
  BandCounter(const Layout& layout, bool wide_codes);

  // Columns count from the band's first. The row is valid until the next call.
  SparseRow build(const void* codes, const Band& band);
  // Writes the row in place, and returns its size. Each array needs `room(band)` entries.
  Index build(const void* codes, const Band& band, std::int32_t first_column, std::int32_t* columns,
              float* values);
  static Index room(const Band& band) { return band.max_entries + kMaxLanes; }
  Index count_entries(const void* codes, const Band& band);

  // Roughly what building one map costs.
  static double cycles(const Layout& layout);

 private:
  Index count(const void* codes, const Band& band, SparseOutput output);
  template <class Code>
  Index count_directly(const Code* codes, const Band& band, SparseOutput output);
  void rank(float* values, Index size);

  const Layout& layout_;
  const HistogramKernels& kernels_;
  bool wide_codes_;
  Buffer<std::int32_t> columns_, ends_;
  Buffer<float> values_;

  // For the integral histogram.
  int counter_size_log2_;
  Index counters_, ring_ = 0;
  std::vector<std::int32_t> column_base_;
  Buffer<char> scratch_;

  // For blocks with far fewer pixels than bins, which are counted one by one.
  std::vector<std::vector<std::int32_t>> pool_blocks_;
  std::vector<std::uint32_t> tally_;
  std::vector<float> best_;
  std::vector<std::uint64_t> seen_bins_, seen_words_;

  std::vector<float> ranks_;
};

}  // namespace sf
