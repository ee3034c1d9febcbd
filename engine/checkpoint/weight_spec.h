#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/portable.h"

namespace outrider {

// Every step-th row or column of a tensor, from `first` on.
struct Stride {
  int step = 1;
  int first = 0;

  int64_t of(int64_t index) const { return first + index * step; }
};

// A rectangle of a stored tensor. A vector counts as a matrix of one row, and the matrices of a
// tensor of experts as one with all their rows.
struct TensorSlice {
  std::string name;
  std::vector<int64_t> shape;  // what the config says that the whole tensor's must be
  Range rows;
  Range cols;
  int to_row = 0;  // where it goes in the weight; only the slices of a vector lie side by side
  int to_col = 0;
  // For two tensors that are stored interleaved: `rows` and `cols` count only what these pick.
  Stride row_stride;
  Stride col_stride;  // only of a vector
  // Unless the tensor is in four bits, it is stored with the last two sizes of `shape` swapped.
  bool is_transposed = false;

  int64_t stored_row(int index) const { return row_stride.of(rows.begin + index); }
};

// One of a rank's weights, made of slices. What they leave uncovered is zero.
struct WeightSpec {
  int rows = 0;
  int cols = 0;
  std::vector<TensorSlice> slices;
  int experts = 0;  // as in Weight
};

}  // namespace outrider
