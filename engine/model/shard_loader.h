#pragma once

#include <string>

#include "engine/checkpoint/weight_source.h"
#include "engine/model/model_shard.h"

namespace outrider {

inline constexpr const char* kHeadName = "lm_head.weight";

// Some of a stored matrix's rows, for a column-parallel weight.
TensorSlice output_slice(const std::string& name, int outputs, int inputs, Range own,
                         int to_row = 0);

// What a block needs to load one rank's weights, and the usual ways to cut them.
struct ShardLoader {
  const ModelConfig& config;
  const ModelShard& shard;
  WeightSource& source;

  // Whole on every rank.
  Matrix vector(const std::string& name, int size) const;
  Matrix whole(const std::string& name, int rows, int cols) const;
  // [vocab_width, hidden]
  Matrix vocabulary(const std::string& name) const;
  // A row-parallel weight: [hidden, width], from the columns `own` of `inputs`.
  Matrix by_inputs(const std::string& name, int inputs, Range own, int width) const;
};

// The name under which a language model's checkpoint holds its embedding.
std::string embedding_name(const ModelConfig& config, const WeightSource& source);

}  // namespace outrider
