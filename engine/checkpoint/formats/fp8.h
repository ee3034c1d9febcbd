#pragma once

// Every FP8 format stores E4M3 values under the weight's usual name, and beside them a tensor of
// multipliers: for the whole matrix, for each row, or for each block.

#include <span>

#include "engine/checkpoint/checkpoint.h"
#include "engine/checkpoint/formats/quantization_config.h"
#include "engine/checkpoint/weight_spec.h"
#include "engine/ops/weight.h"

namespace outrider {

inline bool is_fp8(const StoredTensor& tensor) { return tensor.stored_type == "F8_E4M3"; }

// Whether a tensor holds scales for activations or the KV cache, which we have no use for: the KV
// stays in 16 bits, and activations are scaled by their own values.
bool is_calibration(const std::string& name);

// Writers differ in the dimensions of size 1 that they keep.
inline std::vector<int64_t> squeezed(std::vector<int64_t> shape) {
  std::erase(shape, 1);
  return shape;
}

// The scales of one FP8 tensor.
class StoredScales {
 public:
  // Throws if they are missing, or have a type or shape that fits none of the formats.
  StoredScales(const Checkpoint& checkpoint, const std::string& weight_name,
               const QuantizationConfig& config);

  const std::string& name() const { return name_; }
  // Its columns are 0 if a scale covers whole rows.
  ScaleBlock block() const { return block_; }
  int matrix_rows() const { return matrix_rows_; }

  // Rows count as in TensorSlice. Throws unless the scale is finite.
  float at(int row, int col) const;
  void dequantize(const std::byte* codes, int row, int first_col, std::span<float> values) const;

 private:
  void find_block(const StoredTensor& weight, const QuantizationConfig& config);

  std::string name_;
  const StoredTensor* tensor_ = nullptr;
  int matrix_rows_ = 0;
  ScaleBlock block_{1, 0};
  int64_t rows_each_ = 1;  // of scales, for each matrix; 0 if all share one
  int64_t cols_ = 1;
  bool by_matrix_ = false;  // one scale serves all the rows of a matrix
};

// The largest blocks of a rank's weight within which no scale changes. So fusing and cutting never
// alter a stored value. `scales` has an entry for each slice.
ScaleBlock common_block(const WeightSpec& spec, std::span<const StoredScales> scales);

inline Weight in_fp8(Weight dense, ScaleBlock block) {
  dense.format = WeightFormat::kFp8;
  dense.block_rows = block.rows;
  dense.block_cols = block.cols;
  return dense;
}

// The contents of weight.scales.
std::vector<float> gather_scales(const Weight& weight, const WeightSpec& spec,
                                 std::span<const StoredScales> scales);

}  // namespace outrider
