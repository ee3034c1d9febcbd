#pragma once

#include <string>

#include "engine/model/weights.h"

namespace outrider {

inline constexpr const char* kHeadName = "lm_head.weight";

// The names and shapes of Transformers' Llama, Qwen2 and Qwen3, and how each is cut.
class DecoderLayout {
 public:
  DecoderLayout(const ModelConfig& config, const ModelShard& shard, WeightSource& source)
      : config_(config), shard_(shard), source_(source), hidden_(config.hidden_size) {}

  // Whole on every rank.
  Matrix vector(const std::string& name, int size);
  Matrix whole(const std::string& name, int rows, int cols);

  Matrix vocabulary(const std::string& name);
  LayerWeights layer(const std::string& prefix);
  // With no attention_norm, for a layer whose input is made some other way.
  LayerWeights layer_without_norm(const std::string& prefix, int input_width);

 private:
  Range elements(Range heads) const;
  Matrix by_inputs(const std::string& name, int all, Range own, int width);
  Matrix qkv(const std::string& prefix, int input_width, bool bias);
  Matrix gate_up(const std::string& prefix);

  const ModelConfig& config_;
  const ModelShard& shard_;
  WeightSource& source_;
  int hidden_;
};

// The name under which a language model's checkpoint holds its embedding.
std::string embedding_name(const ModelConfig& config, const WeightSource& source);

}  // namespace outrider
