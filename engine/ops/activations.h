#pragma once

#include <cstdint>

#include "core/matrix.h"
#include "core/portable.h"

namespace outrider {

// FP8 tensor cores need both operands in FP8. Each run of this many values of a row gets a scale
// of its own, so no row's rounding depends on another row.
inline constexpr int kFp8Group = 128;
inline constexpr int kFp8ScaleUnit = 8;

// A matrix of activations, rounded to the model's dtype and from that to E4M3.
struct Fp8Rows {
  uint8_t* values = nullptr;  // [rows, cols]
  float* scales = nullptr;    // [groups of kFp8Group columns, scale_stride], a column for each row
  int scale_stride = 0;       // a multiple of kFp8ScaleUnit

  OUTRIDER_PORTABLE bool present() const { return values != nullptr; }
};

// A GEMM's input. Where Ops::quantizes_inputs() says so, the op that makes it can be given `fp8`
// to fill, which spares the GEMM a kernel and changes no bits. `values` may then be left unwritten.
struct Activations {
  Matrix values;
  Fp8Rows fp8;

  Activations top(int rows) const { return {values.top(rows), fp8}; }
};

}  // namespace outrider
