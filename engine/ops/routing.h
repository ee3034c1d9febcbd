#pragma once

// A mixture of experts sends each row to its top_k experts. Ops::route copies the rows into one
// matrix that is sorted by expert, grouped GEMMs multiply each expert's rows by its weights, and
// Ops::combine sums each row's results. No row is ever dropped, and a row's place in the sorted
// matrix changes none of its bits.

#include <cstdint>

#include "core/portable.h"

namespace outrider {

inline constexpr int kMaxExperts = 1024;
inline constexpr int kMaxTopK = 32;
// An expert's first sorted row is a multiple of this. The rows in the gaps hold anything.
inline constexpr int kExpertRowUnit = 8;
inline constexpr int32_t kNoExpert = -1;

// Sorted rows of one expert, at most Routing::tile_rows() of them.
struct alignas(16) RowTile {
  int32_t expert = 0;
  int32_t first_row = 0;
  int32_t rows = 0;
};

// The counts are the host's, and fixed in a graph. The arrays are on the device.
struct Routing {
  int experts = 0;
  int top_k = 0;
  int rows = 0;                   // of the batch
  int32_t* choices = nullptr;     // [rows, top_k] best first; kNoExpert in a padding row
  float* shares = nullptr;        // [rows, top_k] the weight of each choice in the row's sum
  int32_t* places = nullptr;      // [rows, top_k] the sorted row of each choice
  RowTile* tiles = nullptr;       // [max_tiles()]
  int32_t* tile_count = nullptr;  // [1]

  OUTRIDER_PORTABLE bool present() const { return experts > 0; }
  OUTRIDER_PORTABLE int pairs() const { return rows * top_k; }
  OUTRIDER_PORTABLE int max_woken() const { return pairs() < experts ? pairs() : experts; }
  OUTRIDER_PORTABLE int tile_rows() const { return pairs() > 48 * experts ? 128 : 64; }
  OUTRIDER_PORTABLE int tiles_for(int count) const {
    return tile_rows() == 64 ? ceil_div(count, 64) : ceil_div(count, 128);  // each only a shift
  }
  // These two never fall as the rows grow.
  OUTRIDER_PORTABLE int max_tiles() const { return max_woken() + pairs() / 64; }
  OUTRIDER_PORTABLE int sorted_rows() const {
    return round_up(pairs() + (kExpertRowUnit - 1) * max_woken(), kExpertRowUnit);
  }

  // Lists the tiles of an expert that has `count` rows from `first_row` on.
  OUTRIDER_PORTABLE void list_tiles(int expert, int first_row, int count, int first_tile) const {
    for (int done = 0; done < count; done += tile_rows()) {
      const int left = count - done;
      tiles[first_tile++] = {expert, first_row + done, left < tile_rows() ? left : tile_rows()};
    }
  }
};

// A row chooses the experts with the greatest keys, and at a tie those with the lower ids. Keys are
// in the order of the scores, with NaN last, so that even a spoilt row makes its choices. None is
// 0.
OUTRIDER_PORTABLE uint32_t score_key(float score) {
  const auto bits = __builtin_bit_cast(uint32_t, score + 0.0F);  // the sum turns -0 into 0
  if ((bits & 0x7FFFFFFFU) > 0x7F800000U) return 1;
  return bits >> 31 != 0 ? ~bits : bits | 0x80000000U;
}

}  // namespace outrider
