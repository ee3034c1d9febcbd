#pragma once

#include <vector>

#include "engine/ops/cpu/kernels.h"
#include "engine/ops/weight.h"

namespace outrider {

// Gives a weight to the dot kernel a few rows at a time. Quantised rows are widened to float32.
class WeightPanels {
 public:
  WeightPanels(const Kernels& kernels, const Weight& weight) : kernels_(kernels), weight_(weight) {}

  // Both numbers are even. The panel lasts until the next call.
  Matrix rows(int first, int count);

 private:
  void widen_fp8_row(int row, float* out) const;
  void widen_four_bit_pair(int first_row, float* out);

  const Kernels& kernels_;
  const Weight& weight_;
  std::vector<float> panel_;
  // [2, groups], for a pair of four-bit rows.
  std::vector<uint16_t> stored_scales_;
  std::vector<float> scales_;
  std::vector<float> zeros_;
};

}  // namespace outrider
