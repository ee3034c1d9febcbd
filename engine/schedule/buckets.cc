#include "engine/schedule/buckets.h"

#include <algorithm>
#include <bit>

#include "core/portable.h"

namespace outrider {

// 1, 2, 4, 8, then steps of 8, which grow to a quarter of the last power of two.
int sequence_bucket(int sequences, int max_sequences) {
  const auto count = static_cast<unsigned>(sequences);
  const unsigned bucket =
      count <= 8 ? std::bit_ceil(count) : round_up(count, std::max(8U, std::bit_floor(count) / 4));
  return std::min(static_cast<int>(bucket), max_sequences);
}

int next_row_count(int rows) {
  const int half = static_cast<int>(std::bit_floor(static_cast<unsigned>(rows))) / 2;
  return round_up(rows + 1, std::max(1, half));
}

}  // namespace outrider
