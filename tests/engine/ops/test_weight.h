#pragma once

#include <optional>

#include "tests/engine/ops/rig.h"

namespace outrider {

// The rows and columns that share a scale. No columns stands for whole rows.
using Fp8Blocks = std::optional<std::pair<int, int>>;
inline constexpr std::pair<int, int> kRowScales = {1, 0};

struct FourBits {
  WeightFormat format = WeightFormat::kDense;  // which stands for none
  int group = 0;
  DType group_dtype = DType::kFloat16;
  bool is_symmetric = false;

  std::string name() const;
};

// Every codec of a GPU, in both of its dtypes.
inline constexpr FourBits kFourBitKinds[] = {{WeightFormat::kInt4, 128, DType::kBFloat16, true},
                                             {WeightFormat::kInt4, 128, DType::kFloat16},
                                             {WeightFormat::kInt4, 64, DType::kBFloat16},
                                             {WeightFormat::kInt4, 32, DType::kFloat16},
                                             {WeightFormat::kFp4, 16},
                                             {WeightFormat::kFp4, 32},
                                             {WeightFormat::kInt4, 32, DType::kBFloat16, true}};

// A random weight on the device, in any format, with the values that it stands for.
struct TestWeight {
  TestWeight(Rig& rig, int rows, int cols, Fp8Blocks blocks = {}, const FourBits& four_bits = {});

  // One output for one input row, as the back end is meant to compute it: from the row rounded to
  // FP8 if it quantises inputs, and from the weight rounded to the dtype if a GPU widens it.
  Expected dot(const Rig& rig, std::span<const float> in, int weight_row) const;

  Table values;
  Weight weight;

 private:
  void make_four_bit(Rig& rig, const FourBits& four_bits);
};

// Room for the FP8 form of an input for this weight, or nothing if the back end has no use for it.
Fp8Rows blank_fp8_input(Rig& rig, const Weight& weight, int rows);

}  // namespace outrider
