#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/portable.h"

namespace outrider {

// A rectangle of a stored tensor. A vector counts as a matrix of one row, and the matrices of a
// tensor of experts as one with all their rows.
struct TensorSlice {
  std::string name;
  std::vector<int64_t> shape;  // what the config says that the whole tensor's must be
  Range rows;
  Range cols;
  int to_row = 0;  // where it goes in the weight; only the slices of a vector lie side by side
  int to_col = 0;
};

// One of a rank's weights, made of slices. What they leave uncovered is zero.
struct WeightSpec {
  int rows = 0;
  int cols = 0;
  std::vector<TensorSlice> slices;
};

}  // namespace outrider
