#pragma once

#include <cuda.h>

#include "core/matrix.h"

namespace outrider {

inline constexpr int kBoxColumns = 64;

// Describes a 16-bit matrix to Hopper's copy engine, which moves boxes of `box_rows` by
// kBoxColumns between it and a shared tile that is aligned to 1024 bytes and laid out by
// swizzled<8>(). What lies outside the matrix is read as zeros, and never written.
CUtensorMap make_tensor_map(const Matrix& matrix, int box_rows);

}  // namespace outrider
