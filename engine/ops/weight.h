#pragma once

#include <cstdint>

#include "core/device.h"
#include "core/matrix.h"
#include "core/portable.h"
#include "engine/ops/four_bit.h"

namespace outrider {

enum class WeightFormat : uint8_t { kDense, kFp8, kInt4, kFp4 };

// The right-hand operand of a GEMM: a row-major view of [outputs, inputs], or of several experts'
// such matrices, one after another. An FP8 weight's element (n, k) is its E4M3 value times
// scales[n / block_rows][k / block_cols]. A four-bit weight lies in tiles (four_bit.h), with groups
// of block_cols inputs; FP4 has one of `scales` for each row. Each expert starts a row of tiles.
struct Weight {
  Weight() = default;
  // Implicit, since any matrix is a dense weight.
  Weight(const Matrix& dense)
      : data(dense.data), dtype(dense.dtype), rows(dense.rows), cols(dense.cols) {}

  void* data = nullptr;
  DType dtype = DType::kFloat32;  // of its GEMM's input, and of its own values if it is dense
  int rows = 0;
  int cols = 0;
  int experts = 0;  // 0 for a single matrix
  WeightFormat format = WeightFormat::kDense;
  DType group_dtype = DType::kFloat16;  // of INT4's scales
  bool is_symmetric = false;            // all its zero points are kSymmetricZero
  float* scales = nullptr;              // [scale_rows(), scale_cols()]
  int block_rows = 1;
  int block_cols = 1;  // a multiple of 8

  bool present() const { return data != nullptr; }
  OUTRIDER_PORTABLE bool is_fp8() const { return format == WeightFormat::kFp8; }
  OUTRIDER_PORTABLE bool is_four_bit() const { return format >= WeightFormat::kInt4; }
  OUTRIDER_PORTABLE FourBitTile tile() const {
    return {format == WeightFormat::kInt4, FourBitTile::kCols / block_cols};
  }
  OUTRIDER_PORTABLE int outputs() const { return experts > 0 ? rows / experts : rows; }
  OUTRIDER_PORTABLE int scale_rows() const {
    return is_fp8() || format == WeightFormat::kFp4 ? ceil_div(rows, block_rows) : 0;
  }
  OUTRIDER_PORTABLE int scale_cols() const {
    return is_four_bit() ? 1 : ceil_div(cols, block_cols);
  }
  OUTRIDER_PORTABLE const float* scales_of(int row) const {
    return scales + int64_t{row / block_rows} * scale_cols();
  }
  OUTRIDER_PORTABLE size_t row_bytes() const {
    if (is_four_bit())
      return size_t{1} * ceil_div(cols, FourBitTile::kCols) * tile().bytes() / FourBitTile::kRows;
    return cols * (is_fp8() ? 1 : size_of(dtype));
  }
  // In four bits, only for a row that starts a tile.
  OUTRIDER_PORTABLE void* row(int index) const {
    return static_cast<std::byte*>(data) + index * row_bytes();
  }
  size_t scale_bytes() const { return sizeof(float) * scale_rows() * scale_cols(); }
  size_t data_bytes() const {
    return round_up(rows, is_four_bit() ? FourBitTile::kRows : 1) * row_bytes();
  }
  size_t bytes() const { return data_bytes() + scale_bytes(); }

  bool is_plain() const { return format == WeightFormat::kDense && experts == 0; }
  // For a dense weight.
  OUTRIDER_PORTABLE Matrix matrix() const { return {data, dtype, rows, cols}; }

  // A single matrix of some of the rows. `first` is a multiple of block_rows, or of
  // FourBitTile::kRows.
  Weight slice(int first, int count) const {
    Weight part = *this;
    part.data = row(first);
    part.rows = count;
    part.experts = 0;
    if (scales != nullptr) part.scales += int64_t{first / block_rows} * scale_cols();
    return part;
  }
};

// Enqueues the rounding of `dense` to `fp8`, which has its shape and one scale for each row: the
// row's largest magnitude over kFp8Max.
void quantize_weight(Device& device, const Matrix& dense, const Weight& fp8);

}  // namespace outrider
