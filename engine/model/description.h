#pragma once

// A model as data. A family (families/) turns config.json into this, and everything else reads it.

#include <algorithm>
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
#include "engine/ops/gating.h"
#include "engine/ops/state_layout.h"

namespace outrider {

struct AttentionSpec {
  int query_heads = 0;
  int kv_heads = 0;
  int head_dim = 0;
  bool qkv_bias = false;
  bool qk_norm = false;  // an RMS norm of each query and key head
  bool uses_rope = true;
  float scale = 0;                 // of the scores; 0 stands for head_dim^-0.5
  bool has_gate = false;           // q_proj also gives each head a sigmoid gate for its output
  int window = 0;                  // as in AttentionArgs
  bool causal = false;             // even in a pass whose rows may see each other
  std::optional<RopeConfig> rope;  // in place of the model's
  bool value_norm = false;         // an RMS norm of each value head, without a weight
  bool values_are_keys = false;    // there is no v_proj: values start from k_proj's output too
  // It has no keys and values, and reads those of this layer, which has its head sizes and window.
  std::optional<int> kv_source;
  bool output_bias = false;
  bool has_sinks = false;  // as in AttentionArgs
};

// Gated DeltaNet: linear attention, which keeps a state in place of keys and values.
struct DeltaNetSpec {
  DeltaHeads heads;
  bool is_grouped_by_key_head = false;  // the checkpoint's projections, as in Qwen3-Next
};

// A gated MLP.
struct MlpSpec {
  int width = 0;
  Gating gating;
};

// Where a checkpoint keeps a layer's experts. With "{}" for its number, each has tensors of its
// own. Otherwise they are stacked, and `gate` and `up` both name [experts, 2 * width, hidden],
// gates first.
struct ExpertNames {
  std::string_view router;
  std::string_view gate;
  std::string_view up;
  std::string_view down;
  std::string_view scales;  // optional [experts], which multiply their shares
  // These are for stacked experts. With a router bias they have biases too, under their names with
  // "_bias", and must be interleaved.
  std::string_view router_bias;
  bool is_interleaved = false;  // gates and ups alternate
  bool is_transposed = false;   // as in TensorSlice
};

// A mixture of gated MLPs with a softmax router.
struct ExpertsSpec {
  int experts = 0;
  int top_k = 0;
  int width = 0;
  bool renormalizes = false;             // the softmax is over a token's chosen experts alone
  std::span<const ExpertNames> layouts;  // the first is the published one
  int shared_width = 0;  // of an expert that every token takes, under a sigmoid gate
  Gating gating;
};

// A pre-norm decoder layer: a block that mixes tokens, then one that works on each token alone.
struct LayerSpec {
  std::variant<AttentionSpec, DeltaNetSpec> mixer;
  std::variant<MlpSpec, ExpertsSpec> feed_forward;
  // As in Gemma 4: each block's output is normed too, and the layer ends by scaling the stream.
  bool post_norms = false;
  std::optional<ExpertsSpec> parallel_experts;  // beside the MLP; they need post_norms

  bool attends() const { return std::holds_alternative<AttentionSpec>(mixer); }
  // For a layer that attends.
  AttentionSpec& attention() { return std::get<AttentionSpec>(mixer); }
  const AttentionSpec& attention() const { return std::get<AttentionSpec>(mixer); }
};

struct ModelConfig {
  std::string model_type;
  int vocab_size = 0;  // rows of the embedding, which may exceed the tokenizer's ids
  int hidden_size = 0;
  std::vector<LayerSpec> layers;
  int max_positions = 0;
  std::string context_note;  // why that is not max_position_embeddings, if it is not
  float norm_epsilon = 0;
  float norm_offset = 0;  // added to the weights of the norms
  RopeConfig rope;
  // These multiply the embedding, each block's output and the logits.
  float embedding_scale = 1;
  float branch_scale = 1;
  float logit_scale = 1;
  bool rounds_embedding_scale = false;  // to the model's dtype
  float logit_soft_cap = 0;             // as in SamplerOptions; the sampler applies it
  // Per-layer embeddings, which need post_norms: each layer ends with an EmbeddingGate.
  int layer_embedding_width = 0;  // 0 for none
  int layer_embedding_rows = 0;
  bool overflows_float16 = false;
  bool tied_embeddings = false;
  std::optional<DType> dtype;
  std::vector<TokenId> eos_token_ids;
  int mtp_layers = 0;
  std::filesystem::path folder;  // where it was read

  int layer_count() const { return static_cast<int>(layers.size()); }
  bool is_recurrent() const { return !std::ranges::all_of(layers, &LayerSpec::attends); }
  // That of the last layer which attends. A finished config has one.
  const AttentionSpec* find_attention() const {
    const auto found = std::find_if(layers.rbegin(), layers.rend(),
                                    [](const LayerSpec& layer) { return layer.attends(); });
    return found == layers.rend() ? nullptr : &found->attention();
  }
  const RopeConfig& rope_of(const AttentionSpec& attention) const {
    return attention.rope ? *attention.rope : rope;
  }
  int rotated_dim(const AttentionSpec& attention) const {
    return rope_of(attention).rotated_dim(attention.head_dim);
  }
};

}  // namespace outrider
