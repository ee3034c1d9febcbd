#pragma once

#include <cuda.h>

#include "engine/ops/weight.h"

namespace outrider {

inline constexpr int kBoxColumns = 64;

// Describes a 16-bit matrix to Hopper's copy engine, which moves boxes of `box_rows` by
// kBoxColumns between it and a shared tile that is aligned to 1024 bytes and laid out by
// swizzled<8>(). What lies outside the matrix is read as zeros, and never written.
CUtensorMap make_tensor_map(const Matrix& matrix, int box_rows);
// The same for rows that are cut into runs of `run_bytes`. A box holds the first 128 bytes of some
// runs of some rows, and arrives as one such tile for each run.
CUtensorMap make_run_tensor_map(void* data, int rows, size_t row_bytes, size_t run_bytes,
                                int box_rows, int box_runs);
// For a pool of 16-bit rows, however many. A box holds `box_rows` whole rows, in groups of 8. Each
// group arrives as one such tile of 8 rows for every kBoxColumns.
CUtensorMap make_row_group_tensor_map(void* data, int cols, int box_rows);
// A box holds `box_cols` neighbouring FourBitTiles from each of `box_rows` rows of them, unchanged.
CUtensorMap make_four_bit_tensor_map(const Weight& weight, int box_rows, int box_cols);
// For a float32 matrix, whose boxes lie in shared memory as plain rows.
CUtensorMap make_plain_tensor_map(const Matrix& matrix, int box_rows, int box_cols);

}  // namespace outrider
