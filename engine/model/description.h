#pragma once

// A model as data. A family (families/) turns config.json into this, and everything else reads it.

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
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
  bool uses_rope = true;
  float scale = 0;  // of the scores; 0 stands for head_dim^-0.5
};

// A SwiGLU MLP.
struct MlpSpec {
  int width = 0;
};

// Where a checkpoint keeps a layer's experts. With "{}" for its number, each has tensors of its
// own. Otherwise they are stacked, and `gate` and `up` both name [experts, 2 * width, hidden],
// gates first.
struct ExpertNames {
  std::string_view router;
  std::string_view gate;
  std::string_view up;
  std::string_view down;
};

// A mixture of SwiGLU experts with a softmax router.
struct ExpertsSpec {
  int experts = 0;
  int top_k = 0;
  int width = 0;
  bool renormalizes = false;             // the softmax is over a token's chosen experts alone
  std::span<const ExpertNames> layouts;  // the first is the published one
};

// A pre-norm decoder layer: a block that mixes tokens, then one that works on each token alone.
struct LayerSpec {
  AttentionSpec mixer;
  std::variant<MlpSpec, ExpertsSpec> feed_forward;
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
  // These multiply the embedding, each block's output and the logits.
  float embedding_scale = 1;
  float branch_scale = 1;
  float logit_scale = 1;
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
