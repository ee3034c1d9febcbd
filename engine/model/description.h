#pragma once

// A model as data. A family (families/) turns config.json into this, and everything else reads it.

#include <filesystem>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "core/dtype.h"
#include "core/portable.h"
#include "engine/model/rope_config.h"

namespace outrider {

struct AttentionSpec {
  int query_heads = 0;
  int kv_heads = 0;
  int head_dim = 0;
  bool qkv_bias = false;
  bool qk_norm = false;  // an RMS norm of each query and key head
};

// A SwiGLU MLP.
struct MlpSpec {
  int width = 0;
};

// A pre-norm decoder layer: a block that mixes tokens, then one that works on each token alone.
struct LayerSpec {
  AttentionSpec mixer;
  std::variant<MlpSpec> feed_forward;
};

struct ModelConfig {
  std::string model_type;
  int vocab_size = 0;  // rows of the embedding, which may exceed the tokenizer's ids
  int hidden_size = 0;
  std::vector<LayerSpec> layers;
  int max_positions = 0;
  std::string context_note;  // why that is not max_position_embeddings, if it is not
  float norm_epsilon = 0;
  RopeConfig rope;
  bool tied_embeddings = false;
  std::optional<DType> dtype;
  std::vector<TokenId> eos_token_ids;
  int mtp_layers = 0;
  std::filesystem::path folder;  // where it was read

  int layer_count() const { return static_cast<int>(layers.size()); }
  // The layers share one RoPE table, and so one head size.
  int head_dim() const { return layers.front().mixer.head_dim; }
};

}  // namespace outrider
