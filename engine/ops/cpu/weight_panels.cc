#include "engine/ops/cpu/weight_panels.h"

#include <algorithm>
#include <array>
#include <cstring>

namespace outrider {
namespace {

constexpr std::array<float, 16> code_values(bool is_integer) {
  std::array<float, 16> values{};
  for (unsigned code = 0; code < values.size(); ++code) {
    values[code] = is_integer ? static_cast<float>(code) : fp4_value(code);
  }
  return values;
}

constexpr std::array kInt4Values = code_values(true);
constexpr std::array kFp4Values = code_values(false);

}  // namespace

Matrix WeightPanels::rows(int first, int count) {
  if (weight_.format == WeightFormat::kDense) return weight_.matrix().slice(first, count);
  panel_.resize(static_cast<size_t>(count) * weight_.cols);
  const Matrix panel{panel_.data(), DType::kFloat32, count, weight_.cols};
  for (int row = 0; row < count; row += weight_.is_fp8() ? 1 : 2) {
    auto* out = static_cast<float*>(panel.row(row));
    weight_.is_fp8() ? widen_fp8_row(first + row, out) : widen_four_bit_pair(first + row, out);
  }
  return panel;
}

void WeightPanels::widen_fp8_row(int row, float* out) const {
  const auto* codes = static_cast<const uint8_t*>(weight_.row(row));
  const float* scale = weight_.scales_of(row);
  for (int col = 0; col < weight_.cols; col += weight_.block_cols) {
    kernels_.dequantize(codes + col, *scale++, out + col,
                        std::min(weight_.block_cols, weight_.cols - col));
  }
}

void WeightPanels::widen_four_bit_pair(int first_row, float* out) {
  const FourBitTile tile = weight_.tile();
  const int tiles = ceil_div(weight_.cols, FourBitTile::kCols);
  const int groups = tiles * tile.groups;
  const int in_tile = first_row % FourBitTile::kRows;
  const auto* first_tile = static_cast<const uint8_t*>(weight_.row(first_row - in_tile));
  stored_scales_.resize(2 * groups);
  scales_.resize(2 * groups);
  zeros_.resize(2 * groups);
  for (int row = 0; row < 2; ++row) {
    const float row_scale = tile.is_integer ? 1 : weight_.scales[first_row + row];
    for (int group = 0; group < tile.groups; ++group) {
      const uint8_t* scale = first_tile + tile.scale_byte(in_tile + row, group);
      for (int index = 0; index < tiles; ++index, scale += tile.bytes()) {
        const int place = row * groups + index * tile.groups + group;
        if (tile.is_integer) {
          std::memcpy(&stored_scales_[place], scale, sizeof(uint16_t));
          zeros_[place] = first_tile[index * tile.bytes() + tile.zero_byte(in_tile + row, group)];
        } else {
          scales_[place] = fp4_scale(*scale) * row_scale;
        }
      }
    }
  }
  if (tile.is_integer) {
    kernels_.widen(stored_scales_.data(), weight_.group_dtype, scales_.data(), 2 * groups);
  }
  kernels_.unpack({.codes = first_tile + FourBitTile::code_nibble(in_tile, 0) / 2,
                   .tile_bytes = tile.bytes(),
                   .cols = weight_.cols,
                   .group_cols = weight_.block_cols,
                   .code_values = (tile.is_integer ? kInt4Values : kFp4Values).data(),
                   .zeros = zeros_.data(),
                   .scales = scales_.data(),
                   .groups = groups,
                   .out = out,
                   .is_fp4 = !tile.is_integer});
}

}  // namespace outrider
