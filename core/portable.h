#pragma once

#include <cstdint>

// Marks a function that both back ends compile, so that its logic is written once.
#ifdef __CUDACC__
#define OUTRIDER_PORTABLE __host__ __device__ inline
#else
#define OUTRIDER_PORTABLE inline
#endif

namespace outrider {

using TokenId = int32_t;

// Stands for "no token": the pick of a padding row, or of a row whose logits hold no number.
inline constexpr TokenId kNoToken = -1;

// A slot is a running sequence's index into the per-sequence device tables. Padding has none.
inline constexpr int32_t kNoSlot = -1;

template <class T>
OUTRIDER_PORTABLE constexpr T ceil_div(T value, T divisor) {
  return (value + divisor - 1) / divisor;
}

template <class T>
OUTRIDER_PORTABLE constexpr T round_up(T value, T multiple) {
  return ceil_div(value, multiple) * multiple;
}

// The indices [begin, end).
struct Range {
  int begin = 0;
  int end = 0;

  OUTRIDER_PORTABLE constexpr int size() const { return end - begin; }
  OUTRIDER_PORTABLE constexpr bool contains(int index) const {
    return index >= begin && index < end;
  }
  bool operator==(const Range&) const = default;
};

}  // namespace outrider
