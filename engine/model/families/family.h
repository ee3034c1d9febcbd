#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "engine/checkpoint/config_field.h"
#include "engine/model/description.h"
#include "engine/ops/routing.h"

namespace outrider {

// Far above any published model, and low enough that a fused projection's width fits an int.
inline constexpr int kMaxModelWidth = 1 << 20;
inline constexpr int kMaxExpertWidth = 1 << 17;
inline constexpr int kMaxModelCount = 1 << 10;  // of layers, of heads, and of a head's elements

// What Transformers takes for the keys that a config.json leaves out.
struct ConfigDefaults {
  int vocab_size = 0;
  int hidden_size = 4096;
  int intermediate_size = 0;
  int layers = 32;
  int max_positions = 0;
  int query_heads = 32;
  std::optional<int> kv_heads;  // otherwise as many as query heads
  std::optional<int> head_dim;  // otherwise hidden_size / query heads
  std::optional<TokenId> eos_token_id;
  std::optional<int> sliding_window;
  double rope_theta = 10000;
  bool tied_embeddings = false;
  double rotated_share = 1;
  double norm_epsilon = 1e-6;
  bool attention_bias = false;
};

// Which layers get a config's sliding_window. Except with kSwitched, layer_types overrides this.
enum class WindowRule : uint8_t {
  kNever,  // and the family reads layer_types itself
  kAlways,
  kSwitched,     // all, with use_sliding_window
  kByLayer,      // the same, but only from max_window_layers on
  kWithoutRope,  // the same, but only those without RoPE
};

// How a family names and wires its multi-token-prediction layers.
struct MtpLayout {
  std::string_view all_layers;  // the prefix of every MTP tensor
  std::string_view
      first_layer;  // the prefix of the first MTP layer's attention, MLP and their norms
  std::string_view fc;
  std::string_view hidden_norm;
  std::string_view embedding_norm;
  std::string_view final_norm;
  bool hidden_first = false;  // these three as in HeadConfig
  bool feeds_back_normed = false;
  bool blanks_first_embedding = false;
  bool reads_normed = false;  // it takes the target's state after the target's final norm
};

// A model type, told by how it differs from Llama.
struct Family {
  std::string_view model_type;
  ConfigDefaults defaults;
  WindowRule window_rule = WindowRule::kAlways;
  // Given Llama's layers at the config's sizes, makes them the family's own.
  void (*describe)(const ConfigField& root, ModelConfig& config) = nullptr;
  std::optional<MtpLayout> mtp;  // if it keeps MTP layers in the model's own checkpoint
  // The prefixes of a multimodal checkpoint's other tensors. Its config.json then keeps the
  // language model in text_config, whose model_type may also stand alone and ends in "_text".
  std::vector<std::string_view> other_towers;
  // If its draft heads keep its model_type in their configs, but have the layers of this one.
  std::string_view draft_layer_type;
};

// Each is in the file of its name.
Family gemma4_family();
Family gemma4_unified_family();  // with Gemma 4
Family gpt_oss_family();
Family granite_moe_family();
Family llama_family();
Family mimo_family();
Family mistral_family();
Family qwen2_family();
Family qwen3_family();
Family qwen3_moe_family();
Family qwen3_5_family();
Family qwen3_5_moe_family();  // with Qwen3.5
Family qwen3_next_family();   // the same
Family smollm3_family();

// Null for a type that we lack.
const Family* find_family(std::string_view model_type);
// Refuses such a type, with a list of the others. `fallback` stands for an absent key.
const Family& require_family(const ConfigField& model_type, const std::string& fallback);

// A size that is a dimension of some weight.
int read_width(const ConfigField& field, int most, std::optional<int> fallback);
// An activation, by Transformers' name for it.
Gating read_gating(const ConfigField& field, const Gating& fallback);
// final_logit_softcapping, or 0.
float read_soft_cap(const ConfigField& field);
// num_experts_per_tok.
int read_top_k(const ConfigField& root, int experts, int fallback);

// The last of the layers that has keys and values of its own and slides if `reader` does, provided
// that it has the reader's head sizes.
std::optional<int> find_kv_source(std::span<const LayerSpec> layers, const AttentionSpec& reader);

// Qwen's keys for experts, of which there may be none, and for the layers that have them.
ExpertsSpec read_qwen_experts(const ConfigField& root, int default_count, int default_top_k,
                              int default_width);
void place_qwen_experts(const ConfigField& root, const ExpertsSpec& spec, ModelConfig& config);

}  // namespace outrider
