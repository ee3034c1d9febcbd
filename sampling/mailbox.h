#pragma once

#include <cstddef>

#include "core/portable.h"

namespace outrider {

// The buffer of one all-gather: a rank writes its own part, and afterwards reads everybody's.
template <class T>
struct Mailbox {
  T* data = nullptr;  // [ranks, rows, width]
  int rank = 0;
  int ranks = 1;
  int rows = 0;
  int width = 1;

  OUTRIDER_PORTABLE T* from(int sender, int row) const {
    return data + (int64_t{sender} * rows + row) * width;
  }
  OUTRIDER_PORTABLE T* own(int row) const { return from(rank, row); }
  size_t part_bytes() const { return sizeof(T) * rows * width; }
};

}  // namespace outrider
