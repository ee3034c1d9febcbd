#pragma once

#include <cstddef>

#include "core/dtype.h"

namespace outrider {

// A view of dense row-major values in device memory. A vector is a matrix of one row, and a
// default Matrix stands for an optional operand that is absent.
struct Matrix {
  void* data = nullptr;
  DType dtype = DType::kFloat32;
  int rows = 0;
  int cols = 0;

  bool present() const { return data != nullptr; }
  size_t size() const { return static_cast<size_t>(rows) * cols; }
  size_t row_bytes() const { return cols * size_of(dtype); }
  size_t bytes() const { return rows * row_bytes(); }
  void* row(int index) const { return static_cast<std::byte*>(data) + index * row_bytes(); }
  Matrix slice(int first, int count) const { return {row(first), dtype, count, cols}; }
  Matrix top(int count) const { return slice(0, count); }
};

}  // namespace outrider
