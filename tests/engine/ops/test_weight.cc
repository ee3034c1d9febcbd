#include "tests/engine/ops/test_weight.h"

#include <algorithm>

#include "core/fp8.h"

namespace outrider {
namespace {

// Hopper's FP8 sums keep about 14 bits below the largest term.
constexpr double kFp8SumError = 0x1p-12;

std::vector<float> through_fp8(std::span<const float> row) {
  std::vector<float> rounded;
  for (size_t first = 0; first < row.size(); first += kFp8Group) {
    const auto group = row.subspan(first, std::min<size_t>(kFp8Group, row.size() - first));
    float top = 1e-20F;
    for (const float value : group) top = std::max(top, std::abs(value));
    const float scale = top * (1 / kFp8Max);
    for (const float value : group)
      rounded.push_back(widen_fp8(narrow_to_fp8(value * (1 / scale))) * scale);
  }
  return rounded;
}

}  // namespace

// Neighbouring scales differ up to eightfold, so that one taken from the wrong place shows.
TestWeight::TestWeight(Rig& rig, int rows, int cols, Fp8Blocks blocks, const FourBits& four_bits)
    : values(rig.random(rows, cols)) {
  if (four_bits.format != WeightFormat::kDense) {
    make_four_bit(rig, four_bits);
  } else if (!blocks) {
    weight = rig.upload(values);
  } else {
    weight = Matrix{rig.allocate(values.values.size()), rig.dtype(), rows, cols};
    weight.format = WeightFormat::kFp8;
    weight.block_rows = blocks->first;
    weight.block_cols = blocks->second > 0 ? blocks->second : cols;
    Table scales(weight.scale_rows(), weight.scale_cols());
    for (float& scale : scales.values)
      scale = static_cast<float>(128 + rig.random_below(896)) / 1000 / kFp8Max;
    weight.scales = static_cast<float*>(rig.upload(scales, DType::kFloat32).data);
    std::vector<uint8_t> codes;
    for (int row = 0; row < rows; ++row) {
      for (int col = 0; col < cols; ++col) {
        codes.push_back(narrow_to_fp8(values[row][col] * kFp8Max));
        values[row][col] =
            widen_fp8(codes.back()) * scales[row / weight.block_rows][col / weight.block_cols];
      }
    }
    rig.device().upload(weight.data, codes.data(), codes.size());
    if (rig.device().kind() == DeviceKind::kCuda && !rig.ops().quantizes_inputs(weight))
      rig.round(values);
  }
  rig.device().synchronize();  // a GEMM reads its weight without waiting
}

std::string FourBits::name() const {
  if (format == WeightFormat::kDense) return "";
  if (format == WeightFormat::kFp4) return concat(" in FP4 groups of ", group);
  return concat(" in ", is_symmetric ? "symmetric " : "", "INT4 groups of ", group,
                " with scales in ", name_of(group_dtype));
}

void TestWeight::make_four_bit(Rig& rig, const FourBits& four_bits) {
  weight = Matrix{nullptr, rig.dtype(), values.rows, values.cols};
  weight.format = four_bits.format;
  weight.block_cols = four_bits.group;
  weight.group_dtype = four_bits.group_dtype;
  weight.is_symmetric = four_bits.is_symmetric;
  const FourBitTile layout = weight.tile();
  std::vector<uint8_t> bytes(weight.data_bytes());
  Table row_scales(1, values.rows);
  for (int row = 0; row < values.rows; ++row) {
    const int own = row % FourBitTile::kRows;
    row_scales[0][row] = static_cast<float>(8 + rig.random_below(56)) / 1000;
    float scale = 0;
    int zero = 0;
    for (int col = 0; col < values.cols; ++col) {
      uint8_t* tile = &bytes[(row - own) * weight.row_bytes() +
                             size_t{1} * col / FourBitTile::kCols * layout.bytes()];
      const int group = col % FourBitTile::kCols / four_bits.group;
      uint8_t* stored_scale = tile + layout.scale_byte(own, group);
      if (col % four_bits.group == 0 && layout.is_integer) {
        scale = static_cast<float>(128 + rig.random_below(896)) / 10000;
        from_float({&scale, 1}, stored_scale, four_bits.group_dtype);
        to_float(stored_scale, four_bits.group_dtype, {&scale, 1});
        zero = weight.is_symmetric ? kSymmetricZero : rig.random_below(16);
        tile[layout.zero_byte(own, group)] = zero;
      } else if (col % four_bits.group == 0) {
        // Mostly the top three exponents, and at times any that float16 holds exactly.
        const int exponents = rig.random_below(4) == 0 ? kMaxFp4Exponent - 8 : 3;
        *stored_scale = 8 * (kMaxFp4Exponent + 1) - 1 - rig.random_below(8 * exponents);
        scale = fp4_scale(*stored_scale) * row_scales[0][row];
      }
      const int code = rig.random_below(16);
      const int nibble = FourBitTile::code_nibble(own, col % FourBitTile::kCols);
      uint32_t word = static_cast<uint32_t>(code) << nibble % 8 * 4;
      if (!layout.is_integer) word = spread_fp4(word);
      for (int byte = 0; byte < 4; ++byte) tile[nibble / 8 * 4 + byte] |= word >> 8 * byte;
      values[row][col] =
          (layout.is_integer ? static_cast<float>(code - zero) : fp4_value(code)) * scale;
    }
  }
  weight.data = rig.allocate(bytes.size());
  rig.device().upload(weight.data, bytes.data(), bytes.size());
  if (!layout.is_integer)
    weight.scales = static_cast<float*>(rig.upload(row_scales, DType::kFloat32).data);
  if (layout.is_integer && rig.device().kind() == DeviceKind::kCuda) rig.round(values);
}

Expected TestWeight::dot(const Rig& rig, std::span<const float> in, int weight_row) const {
  if (!rig.ops().quantizes_inputs(weight)) return reference_dot(in, values[weight_row]);
  Expected expected = reference_dot(through_fp8(in), values[weight_row]);
  expected.slack *= 1 + kFp8SumError / float_error(weight.cols);
  return expected;
}

Fp8Rows blank_fp8_input(Rig& rig, const Weight& weight, int rows) {
  if (!rig.ops().quantizes_inputs(weight)) return {};
  const Matrix scales =
      rig.blank(ceil_div(weight.cols, kFp8Group), round_up(rows, kFp8ScaleUnit), DType::kFloat32);
  return {static_cast<uint8_t*>(rig.allocate(static_cast<size_t>(rows) * weight.cols)),
          static_cast<float*>(scales.data), scales.cols};
}

}  // namespace outrider
