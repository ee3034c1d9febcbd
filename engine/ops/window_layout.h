#pragma once

#include <algorithm>

namespace outrider {

// Attention loads keys in tiles, from a window's start rounded down to a tile. Masked keys get a
// weight of zero, but their page-table entries must be valid and their values finite. So a sliding
// layer's KV is freed only up to a multiple of this, which every tile size divides.
inline constexpr int kWindowUnitTokens = 64;

// The first position whose KV a sliding layer keeps for the rows from `position` on. That allows
// for one position more than the row itself sees, which a drafter reading the target's KV may use.
constexpr int first_kept_position(int position, int window) {
  return std::max(0, position - window) / kWindowUnitTokens * kWindowUnitTokens;
}

}  // namespace outrider
