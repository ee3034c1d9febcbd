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
TestWeight::TestWeight(Rig& rig, int rows, int cols, Fp8Blocks blocks)
    : values(rig.random(rows, cols)) {
  if (!blocks) {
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
