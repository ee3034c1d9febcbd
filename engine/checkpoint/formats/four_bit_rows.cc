#include "engine/checkpoint/formats/four_bit_rows.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

namespace outrider {
namespace {

constexpr int kTileWords = FourBitTile::kCols / kCodesPerWord;
constexpr int kFloatMantissaBits = 23;

// The byte whose fp4_scale() is the positive `scale`. It is below 8 if the scale is too small.
int fp4_scale_byte(float scale) {
  return (std::bit_cast<int32_t>(scale) - std::bit_cast<int32_t>(fp4_scale(0))) >>
         (kFloatMantissaBits - 3);
}

}  // namespace

FourBitRows::FourBitRows(bool is_integer, int rows, int cols, int group_cols)
    : is_integer_(is_integer),
      rows_(rows),
      cols_(cols),
      group_cols_(group_cols),
      words_(ceil_div(cols, FourBitTile::kCols) * kTileWords),
      groups_(words_ * kCodesPerWord / group_cols),
      codes_(rows * words_),
      scales_(rows * groups_),
      zeros_(rows * groups_),
      factors_(rows, 1) {}

void FourBitRows::widen(int row, std::span<float> values) {
  for (int first = 0; first < std::ssize(values); first += kCodesPerWord) {
    const int group = first / group_cols_;
    const float scale = scales(row)[group] * factor(row);
    const int zero = zeros(row)[group];
    uint32_t word = codes(row)[first / kCodesPerWord];
    for (int i = 0; i < kCodesPerWord; ++i, word >>= 4) {
      const int code = static_cast<int>(word & 15);
      values[first + i] = (is_integer_ ? static_cast<float>(code - zero) : fp4_value(code)) * scale;
    }
  }
}

void FourBitRows::pack(const Weight& weight, std::byte* tiles) {
  for (int row = 0; !is_integer_ && row < rows_; ++row) normalize_fp4(row);
  pack_codes(weight.tile().bytes(), tiles);
  pack_scales(weight, tiles);
}

// Moves a power of two into the factor, so that the largest scale has the top exponent. A scale's
// sign goes into its codes. Groups of zeros may come with any scale, so they do not count. A group
// whose scale is under 2^-29 of the largest becomes zeros.
void FourBitRows::normalize_fp4(int row) {
  const int group_words = group_cols_ / kCodesPerWord;
  const auto words_of = [&](int group) {
    return std::span(codes(row) + group * group_words, group_words);
  };
  float* scale = scales(row);
  float largest = 0;
  for (int group = 0; group < groups_; ++group) {
    const uint32_t signs = scale[group] < 0 ? 8 * kEachNibble : 0;
    uint32_t magnitudes = 0;
    for (uint32_t& word : words_of(group)) magnitudes |= (word ^= signs) & 7 * kEachNibble;
    scale[group] = magnitudes != 0 ? std::fabs(scale[group]) : 0;
    largest = std::max(largest, scale[group]);
  }
  const int shift =
      largest > 0 ? std::ilogb(fp4_scale(kMaxFp4Exponent << 3)) - std::ilogb(largest) : 0;
  const double gain = std::ldexp(1.0, shift);
  factor(row) = static_cast<float>(factor(row) / gain);
  for (int group = 0; group < groups_; ++group) {
    scale[group] = static_cast<float>(scale[group] * gain);
    if (scale[group] >= fp4_scale(1 << 3)) continue;
    scale[group] = fp4_scale(0);
    std::ranges::fill(words_of(group), 0);
  }
}

// Takes 16 columns of two rows at a time, which fill one word for each of four lanes.
void FourBitRows::pack_codes(int tile_bytes, std::byte* tiles) {
  constexpr uint64_t kLow = 0x0F0F0F0F0F0F0F0F;
  for (int row = 0; row < FourBitTile::kRows; row += 2) {
    for (int word = 0; word < words_; word += 2) {
      uint64_t even = 0;
      uint64_t odd = 0;
      std::memcpy(&even, codes(row) + word, sizeof even);
      std::memcpy(&odd, codes(row + 1) + word, sizeof odd);
      // Byte j has both rows' codes: of column 2j in `left`, and of column 2j + 1 in `right`.
      const uint64_t left = (even & kLow) | (odd & kLow) << 4;
      const uint64_t right = (even >> 4 & kLow) | (odd & ~kLow);
      std::byte* out = tiles + word / kTileWords * tile_bytes +
                       FourBitTile::code_nibble(row, word % kTileWords * kCodesPerWord) / 2;
#pragma GCC unroll 4
      for (int lane = 0; lane < 4; ++lane) {
        constexpr uint64_t kOwn = 0xFF000000FF;  // columns 8 apart
        const uint64_t spread = (left >> 8 * lane & kOwn) | (right >> 8 * lane & kOwn) << 16;
        const auto nibbles = static_cast<uint32_t>(spread | spread >> 24);
        const uint32_t packed = is_integer_ ? nibbles : spread_fp4(nibbles);
        std::memcpy(out + FourBitTile::code_nibble(0, 2 * lane) / 2, &packed, sizeof packed);
      }
    }
  }
}

void FourBitRows::pack_scales(const Weight& weight, std::byte* tiles) {
  const FourBitTile tile = weight.tile();
  std::vector<uint16_t> narrowed(is_integer_ ? groups_ : 0);
  for (int row = 0; row < FourBitTile::kRows; ++row) {
    from_float({scales(row), narrowed.size()}, narrowed.data(), weight.group_dtype);
    std::byte* out = tiles;
    for (int first = 0; first < groups_; first += tile.groups, out += tile.bytes()) {
      for (int group = 0; group < tile.groups; ++group) {
        std::byte* scale = out + tile.scale_byte(row, group);
        if (is_integer_) {
          std::memcpy(scale, &narrowed[first + group], sizeof(uint16_t));
          out[tile.zero_byte(row, group)] = std::byte{zeros(row)[first + group]};
        } else {
          *scale = static_cast<std::byte>(fp4_scale_byte(scales(row)[first + group]));
        }
      }
    }
  }
}

}  // namespace outrider
