#pragma once

#include <cstdint>

#include "core/dtype.h"
#include "core/portable.h"

namespace outrider {

inline constexpr int kPageTokens = 16;

// Which pages hold each slot's positions. All layers of a pool, the drafter's too, share one table.
struct PageTable {
  int32_t* pages = nullptr;  // [slots, stride] in device memory
  int stride = 0;

  OUTRIDER_PORTABLE int32_t* of(int slot) const { return pages + int64_t{slot} * stride; }
};

// One layer's keys and values on one rank.
struct KvLayer {
  void* keys = nullptr;    // [pages, heads, kPageTokens, head_dim]
  void* values = nullptr;  // the same
  DType dtype = DType::kFloat32;
  int heads = 0;
  int head_dim = 0;
  PageTable table;
  // The elements are then E4M3 without a scale, and `dtype` is only the model's. A finite value
  // saturates, and an infinite one becomes NaN.
  bool is_fp8 = false;

  size_t element_bytes() const { return is_fp8 ? 1 : size_of(dtype); }

  // The index, in keys or values, of a head's first element at a position.
  OUTRIDER_PORTABLE int64_t offset(int slot, int position, int head) const {
    return offset_in(table.of(slot)[position / kPageTokens], position, head);
  }
  OUTRIDER_PORTABLE int64_t offset_in(int64_t page, int position, int head) const {
    return ((page * heads + head) * kPageTokens + position % kPageTokens) * head_dim;
  }
};

}  // namespace outrider
