#pragma once

// A few rows of a four-bit weight in plain order. Every stored format is read into this, and from
// it they are packed into tiles (engine/ops/four_bit.h) or widened.

#include <cstdint>
#include <span>
#include <vector>

#include "engine/ops/weight.h"

namespace outrider {

inline constexpr int kCodesPerWord = 8;
inline constexpr uint32_t kEachNibble = 0x11111111;  // times a code, a word of that code

// Weight (r, c) is (the value of its code - its group's zero point) * its group's scale * factor.
class FourBitRows {
 public:
  // All zero. `group_cols` is a multiple of kCodesPerWord that divides a tile's columns.
  FourBitRows(bool is_integer, int rows, int cols, int group_cols);

  int rows() const { return rows_; }
  int cols() const { return cols_; }
  int group_cols() const { return group_cols_; }

  // Nibble i of word j is column 8j + i.
  uint32_t* codes(int row) { return &codes_[row * words_]; }
  // FP4 scales must be finite, with at most three bits of mantissa.
  float* scales(int row) { return &scales_[row * groups_]; }
  uint8_t* zeros(int row) { return &zeros_[row * groups_]; }  // for INT4
  float& factor(int row) { return factors_[row]; }            // for FP4

  void widen(int row, std::span<float> values);

  // Writes a row of tiles of `weight`, which takes FourBitTile::kRows rows with its columns and
  // groups. For FP4 it changes the scales, and each factor becomes what weight.scales needs.
  void pack(const Weight& weight, std::byte* tiles);

 private:
  void normalize_fp4(int row);
  void pack_codes(int tile_bytes, std::byte* tiles);
  void pack_scales(const Weight& weight, std::byte* tiles);

  bool is_integer_;
  int rows_;
  int cols_;
  int group_cols_;
  int words_;  // in a row, which is padded to whole tiles
  int groups_;
  std::vector<uint32_t> codes_;
  std::vector<float> scales_;
  std::vector<uint8_t> zeros_;
  std::vector<float> factors_;
};

}  // namespace outrider
