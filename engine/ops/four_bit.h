#pragma once

// How four-bit weights lie in memory, on both back ends. Every checkpoint format is repacked into
// this while it loads.
//
// A matrix is cut into tiles of 16 rows by 128 columns, and padded with zero bytes to whole tiles.
// The tiles follow each other row by row. Each holds its 4-bit codes, in the order in which a warp
// hands them to the tensor cores, and then a scale for each group of columns in each row.
//
//   INT4: weight = (code - zero) * scale. The scales have 16 bits, and a zero point has a byte.
//   FP4:  weight = E2M1 code * block scale * row scale. A block scale is a byte: see fp4_scale().

#include <cstdint>

#include "core/portable.h"

namespace outrider {

inline constexpr int kSymmetricZero = 8;

// Places in a tile, for a row below kRows, and a column below kCols or its group.
struct FourBitTile {
  static constexpr int kRows = 16;
  static constexpr int kCols = 128;
  static constexpr int kCodeBytes = kRows * kCols / 2;

  bool is_integer = false;
  int groups = 1;  // in a row: 1, 2 or 4 for INT4, and 4 or 8 for FP4

  OUTRIDER_PORTABLE constexpr int bytes() const {
    return kCodeBytes + kRows * groups * (is_integer ? 3 : 1);
  }

  // In nibbles, the low one of a byte first. A 32-bit word has a lane's share of 16 columns: two
  // neighbouring rows, by two pairs of columns that lie 8 apart. FP4's words are then spread_fp4().
  OUTRIDER_PORTABLE static constexpr int code_nibble(int row, int column) {
    const int lane = row / 2 * 4 + column % 8 / 2;
    const int word = column / 64 * 128 + lane * 4 + column / 16 % 4;
    return 8 * word + column % 2 * 4 + column / 8 % 2 * 2 + row % 2;
  }

  // In bytes from the tile's start.
  OUTRIDER_PORTABLE constexpr int scale_byte(int row, int group) const {
    if (is_integer) return kCodeBytes + 2 * (group * kRows + row);
    return kCodeBytes + row / 2 * 2 * groups + group / 2 * 4 + row % 2 * 2 + group % 2;
  }
  OUTRIDER_PORTABLE constexpr int zero_byte(int row, int group) const {
    return kCodeBytes + (2 * groups + group) * kRows + row;
  }
};

// 0, 0.5, 1, 1.5, 2, 3, 4 or 6, under the sign in bit 3.
constexpr float fp4_value(unsigned code) {
  const unsigned exponent = code >> 1 & 3;
  const unsigned halves = exponent == 0 ? code & 1 : (2 + (code & 1)) << (exponent - 1);
  return static_cast<float>(halves) * ((code & 8) != 0 ? -0.5F : 0.5F);
}

// Moves the bits of a word's codes, in each half alike, so that a GPU widens them in fewer
// instructions. Code 0 goes where bfloat16 has its sign, its lowest bits of exponent and its
// highest of mantissa: bits 15 and 8 to 6. Codes 1 and 2 go 3 and 6 bits below that, and code 3
// into the gaps. Words may also be a vector of them.
template <class Words>
constexpr Words spread_fp4(Words codes) {
  return (codes & 0x00070007U) << 6 | (codes & 0x00080008U) << 12 |  //
         (codes & 0x00700070U) >> 1 | (codes & 0x00800080U) << 5 |   //
         (codes & 0x07000700U) >> 8 | (codes & 0x08000800U) >> 2 |   //
         (codes & 0x30003000U) << 1 | (codes & 0xC000C000U) >> 4;
}

template <class Words>
constexpr Words gather_fp4(Words spread) {
  return (spread >> 6 & 0x00070007U) | (spread >> 12 & 0x00080008U) |  //
         (spread << 1 & 0x00700070U) | (spread >> 5 & 0x00800080U) |   //
         (spread << 8 & 0x07000700U) | (spread << 2 & 0x08000800U) |   //
         (spread >> 1 & 0x30003000U) | (spread << 4 & 0xC000C000U);
}

// A block scale has 5 bits of exponent e, from 1 to kMaxFp4Exponent, above 3 of mantissa m, and
// stands for (1 + m / 8) * 2^(e - 29). That holds NVFP4's E4M3 scales and MXFP4's powers of two
// exactly, once the row scale has taken a common factor, and its product with a code is exact in
// bfloat16. In float16 it is exact from e = 9 on. Under codes of zero the byte may be 0.
inline constexpr int kMaxFp4Exponent = 30;
constexpr float fp4_scale(unsigned byte) {
  return __builtin_bit_cast(float, (byte << 20) + ((127U - 29) << 23));
}

}  // namespace outrider
