#pragma once

#include <functional>

#include "core/buffer.h"
#include "core/cuda/device.h"
#include "engine/ops/ops.h"

namespace outrider {

// Tells whether two ways to multiply add in the same order. Its operands make every sum cancel to
// zero in exact arithmetic, so an output is nothing but rounding error, which any other order of
// addition changes. All its input rows are equal, so all output rows must be.
class OrderProbe {
 public:
  using Multiply = std::function<void(const LinearArgs&)>;

  // `weight` gives the shape alone.
  OrderProbe(CudaDevice& device, const Matrix& weight, DType out_dtype, int max_rows);

  LinearArgs operands(int rows) const { return {in_.top(rows), weight_.view(), out_.top(rows)}; }

  // Makes this GEMM of one row the standard.
  void adopt(const Multiply& multiply);
  // Whether every row of this GEMM has the standard's bits.
  bool agrees(const Multiply& multiply, int rows);
  double seconds(const Multiply& multiply, int rows);

 private:
  CudaDevice& device_;
  MatrixBuffer in_;
  MatrixBuffer weight_;
  MatrixBuffer out_;
  MatrixBuffer standard_;
  Buffer<int> differs_;
};

}  // namespace outrider
