#include "engine/checkpoint/formats/fp8.h"

#include <cmath>
#include <numeric>

#include "core/error.h"
#include "core/fp8.h"

namespace outrider {

bool is_calibration(const std::string& name) {
  for (const char* end : {"input_scale", ".input_global_scale", "activation_scale", ".output_scale",
                          ".k_scale", ".v_scale", ".kv_scale", ".q_scale", ".prob_scale"}) {
    if (name.ends_with(end)) return true;
  }
  return false;
}

// Despite its name, weight_scale_inv is a multiplier, as weight_scale is.
StoredScales::StoredScales(const Checkpoint& checkpoint, const std::string& weight_name,
                           const QuantizationConfig& config)
    : name_(weight_name + "_scale_inv") {
  const auto& tensors = checkpoint.tensors();
  const StoredTensor& weight = tensors.at(weight_name);
  if (!tensors.contains(name_)) name_ = weight_name + "_scale";
  require(tensors.contains(name_), label_of(weight_name, weight),
          " is FP8, but the checkpoint has neither ", name_, " nor ", name_, "_inv");
  tensor_ = &tensors.at(name_);
  require(tensor_->dtype || tensor_->stored_type == "F8_E8M0", label_of(name_, *tensor_),
          " has the unsupported type ", tensor_->stored_type);
  find_block(weight, config);
}

void StoredScales::find_block(const StoredTensor& weight, const QuantizationConfig& config) {
  const size_t dimensions = weight.shape.size();
  const int64_t matrices = dimensions > 2 ? weight.shape.front() : 1;
  const int64_t rows = dimensions > 1 ? weight.shape[dimensions - 2] : 1;
  const auto fits = [&](int64_t scale_rows, int64_t scale_cols) {
    rows_each_ = scale_rows;
    cols_ = scale_cols;
    return squeezed(tensor_->shape) == squeezed({matrices, scale_rows, scale_cols});
  };
  matrix_rows_ = static_cast<int>(rows);
  for (const ScaleBlock& block : config.blocks) {
    if (!fits(ceil_div<int64_t>(rows, block.rows),
              ceil_div<int64_t>(weight.shape.back(), block.cols)))
      continue;
    block_ = block;
    return;
  }
  if (fits(rows, 1)) return;
  by_matrix_ = true;
  if (fits(1, 1)) return;
  rows_each_ = 0;
  require(squeezed(tensor_->shape).empty(), label_of(name_, *tensor_), " has the shape ",
          shape_text(tensor_->shape), ", which for a weight of ", shape_text(weight.shape),
          " is neither one scale, nor one for each row, nor one for each block that "
          "quantization_config names");
}

float StoredScales::at(int row, int col) const {
  const int64_t scale_row =
      row / matrix_rows_ * rows_each_ + (by_matrix_ ? 0 : row % matrix_rows_ / block_.rows);
  const int64_t index = scale_row * cols_ + (block_.cols == 0 ? 0 : col / block_.cols);
  float scale = 0;
  if (tensor_->dtype) {
    to_float(tensor_->bytes.data() + index * size_of(*tensor_->dtype), *tensor_->dtype,
             {&scale, 1});
  } else {
    scale = std::ldexp(1.0F, std::to_integer<int>(tensor_->bytes[index]) - 127);
  }
  if (!std::isfinite(scale))
    fail(ErrorCode::kInvalidArgument, label_of(name_, *tensor_), " holds the scale ", scale);
  return scale;
}

void StoredScales::dequantize(const std::byte* codes, int row, int first_col,
                              std::span<float> values) const {
  float scale = 0;
  for (int i = 0; i < std::ssize(values); ++i) {
    const int col = first_col + i;
    if (i == 0 || (block_.cols > 0 && col % block_.cols == 0)) scale = at(row, col);
    values[i] = widen_fp8(std::to_integer<uint8_t>(codes[i])) * scale;
  }
}

ScaleBlock common_block(const WeightSpec& spec, std::span<const StoredScales> scales) {
  ScaleBlock common;
  for (size_t i = 0; i < scales.size(); ++i) {
    const TensorSlice& slice = spec.slices[i];
    const ScaleBlock block = scales[i].block();
    common.rows = std::gcd(common.rows, std::gcd(block.rows, slice.to_row));
    common.cols = std::gcd(common.cols, block.cols);
    if (slice.rows.size() == 0 || slice.cols.size() == 0) continue;
    common.rows = std::gcd(common.rows, slice.rows.begin % scales[i].matrix_rows());
    if (block.cols > 0) common.cols = std::gcd(common.cols, slice.cols.begin);
  }
  if (common.cols == 0) common.cols = spec.cols;
  return common;
}

std::vector<float> gather_scales(const Weight& weight, const WeightSpec& spec,
                                 std::span<const StoredScales> scales) {
  std::vector<float> all(weight.scale_bytes() / sizeof(float));
  for (size_t i = 0; i < scales.size(); ++i) {
    const TensorSlice& slice = spec.slices[i];
    for (int row = 0; row < slice.rows.size(); row += weight.block_rows) {
      float* next = &all[int64_t{(slice.to_row + row) / weight.block_rows} * weight.scale_cols()];
      for (int col = slice.cols.begin; col < slice.cols.end; col += weight.block_cols) {
        *next++ = scales[i].at(slice.rows.begin + row, col);
      }
    }
  }
  return all;
}

}  // namespace outrider
