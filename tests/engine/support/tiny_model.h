#pragma once

#include <map>
#include <string>

#include "tests/support/safetensors_writer.h"
#include "tests/support/temp_folder.h"

namespace outrider {

struct TinyShape {
  int vocab_size = 301;
  int layers = 2;
  int max_positions = 1024;
  float noise = 0;  // makes a draft that agrees with the noiseless model part of the time
  int experts = 0;  // makes it a Qwen3-MoE whose tokens take two of them
};

// A seeded random Llama whose heads, MLP and vocabulary divide evenly over neither 2 nor 4 ranks.
class TinyModel {
 public:
  static constexpr int kHidden = 64;

  explicit TinyModel(const TinyShape& shape = {});

  // Edit these, then save().
  std::map<std::string, NamedTensor> tensors;

  // Sets one row of a matrix.
  void fill_row(const std::string& name, int row, float value);

  // Writes the checkpoint, and returns its folder.
  std::string save() const;

 private:
  TinyShape shape_;
  TempFolder folder_;
};

}  // namespace outrider
