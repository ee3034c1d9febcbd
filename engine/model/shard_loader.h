#pragma once

#include <string>

#include "engine/checkpoint/weight_source.h"
#include "engine/model/model_shard.h"

namespace outrider {

inline constexpr const char* kHeadName = "lm_head.weight";

// Some of a stored matrix's rows, for a column-parallel weight.
TensorSlice output_slice(const std::string& name, int outputs, int inputs, Range own,
                         int to_row = 0);

// For tensors that are not cut.
WeightSpec whole_vector(const std::string& name, int size);
WeightSpec whole_matrix(const std::string& name, int rows, int cols);

// What a block needs to load one rank's weights, and the usual ways to cut them.
struct ShardLoader {
  const ModelConfig& config;
  const ModelShard& shard;
  WeightSource& source;

  // A norm's weight, whole on every rank. With the model's norm_offset it is in float32.
  Matrix vector(const std::string& name, int size) const;
  // [vocab_width, hidden]
  WeightSpec vocabulary(const std::string& name) const;
  WeightSpec embedding(const std::string& name) const;  // the same, or whole if the shard says so
  // A row-parallel weight: [hidden, width], from the columns `own` of `inputs`.
  Weight by_inputs(const std::string& name, int inputs, Range own, int width) const;
  // The bias of such a weight. The ranks' results are summed, so all but rank 0 get none.
  Matrix partial_sum_bias(const WeightSpec& bias) const;

  // This rank's part of an MLP's inner width, and what it is padded to with zero weights.
  struct InnerCut {
    Range own;
    int width = 0;
  };
  InnerCut cut_inner(int width) const;
};

// What the names of a language model's tensors start with, but for its LM head.
std::string decoder_prefix(const WeightSource& source);
// The name under which a language model's checkpoint holds its embedding.
std::string embedding_name(const ModelConfig& config, const WeightSource& source);

}  // namespace outrider
