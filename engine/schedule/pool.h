#pragma once

#include <cstdint>
#include <numeric>
#include <vector>

#include "core/error.h"

namespace outrider {

// Lends out the numbers below a capacity: slots, blank KV pages or blank states. The latest
// returned goes out first, so a light load keeps to little memory.
class Pool {
 public:
  explicit Pool(int capacity) : capacity_(capacity), free_(capacity) {
    std::iota(free_.rbegin(), free_.rend(), 0);
  }

  int available() const { return static_cast<int>(free_.size()); }
  int in_use() const { return capacity_ - available(); }

  int32_t take() {
    ensure(!free_.empty(), "took from an empty pool");
    const int32_t number = free_.back();
    free_.pop_back();
    return number;
  }

  void give_back(int32_t number) { free_.push_back(number); }

 private:
  int capacity_;
  std::vector<int32_t> free_;
};

}  // namespace outrider
