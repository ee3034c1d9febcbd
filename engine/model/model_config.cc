#include "engine/model/model_config.h"

#include <array>
#include <string_view>

#include "engine/model/config_field.h"
#include "engine/ops/ops.h"

namespace outrider {
namespace {

// Far above any published model, and low enough that a fused projection's width fits an int.
constexpr int kMaxVocabulary = 1 << 24;
constexpr int kMaxWidth = 1 << 20;
constexpr int kMaxCount = 1 << 10;  // of layers, of heads, and of a head's elements
constexpr int kMaxPositions = 1 << 26;

// What differs between the model types. The sizes are Transformers' defaults for absent keys.
struct Architecture {
  std::string_view model_type;
  int vocab_size = 0;
  int intermediate_size = 0;
  int max_positions = 0;
  std::optional<int> kv_heads;  // otherwise as many as query heads
  std::optional<int> head_dim;  // otherwise hidden_size / query heads
  std::optional<TokenId> eos_token_id;
  bool qkv_bias = false;
  bool qk_norm = false;
};

constexpr std::array kArchitectures = {
    Architecture{.model_type = "llama",
                 .vocab_size = 32000,
                 .intermediate_size = 11008,
                 .max_positions = 2048,
                 .eos_token_id = 2},
    Architecture{.model_type = "qwen2",
                 .vocab_size = 151936,
                 .intermediate_size = 22016,
                 .max_positions = 32768,
                 .kv_heads = 32,
                 .qkv_bias = true},
    Architecture{.model_type = "qwen3",
                 .vocab_size = 151936,
                 .intermediate_size = 22016,
                 .max_positions = 32768,
                 .kv_heads = 32,
                 .head_dim = 128,
                 .qk_norm = true},
    Architecture{.model_type = "mimo",  // Qwen2 with MTP layers
                 .vocab_size = 151936,
                 .intermediate_size = 22016,
                 .max_positions = 32768,
                 .kv_heads = 32,
                 .qkv_bias = true},
};

const Architecture& find_architecture(const ConfigField& model_type, const std::string& fallback) {
  for (const Architecture& architecture : kArchitectures) {
    if (architecture.model_type == model_type.text(fallback)) return architecture;
  }
  model_type.refuse("the supported types are llama, qwen2, qwen3 and mimo");
}

int read_width(const ConfigField& field, int most, int fallback) {
  const int width = field.integer(kColumnUnit, most, fallback);
  field.check(width % kColumnUnit == 0, width, " is not a multiple of ", kColumnUnit);
  return width;
}

void read_sizes(const ConfigField& root, const Architecture& defaults, ModelConfig& config) {
  config.vocab_size = root["vocab_size"].integer(1, kMaxVocabulary, defaults.vocab_size);
  config.hidden_size = read_width(root["hidden_size"], kMaxWidth, 4096);
  config.intermediate_size =
      read_width(root["intermediate_size"], kMaxWidth, defaults.intermediate_size);
  config.layers = root["num_hidden_layers"].integer(1, kMaxCount, 32);
  config.max_positions =
      root["max_position_embeddings"].integer(1, kMaxPositions, defaults.max_positions);

  const int heads = config.query_heads = root["num_attention_heads"].integer(1, kMaxCount, 32);
  const ConfigField kv_heads = root["num_key_value_heads"];
  config.kv_heads =
      kv_heads.integer(1, kMaxCount, kv_heads.absent() ? defaults.kv_heads.value_or(heads) : heads);
  kv_heads.check(heads % config.kv_heads == 0, config.kv_heads,
                 " KV heads do not divide num_attention_heads, ", heads);
  config.head_dim = read_width(root["head_dim"], kMaxCount,
                               defaults.head_dim.value_or(config.hidden_size / heads));
}

void read_llama3_scaling(const ConfigField& scaling, int max_positions, RopeConfig& rope) {
  rope.type = RopeConfig::Type::kLlama3;
  rope.factor = scaling["factor"].number();
  rope.low_freq_factor = scaling["low_freq_factor"].number();
  rope.high_freq_factor = scaling["high_freq_factor"].number();
  rope.original_max_positions =
      scaling["original_max_position_embeddings"].integer(1, kMaxPositions, max_positions);
  scaling["factor"].check(rope.factor >= 1, "expected at least 1");
  scaling["low_freq_factor"].check(rope.low_freq_factor > 0, "expected a positive number");
  scaling["high_freq_factor"].check(rope.high_freq_factor > rope.low_freq_factor,
                                    "expected more than low_freq_factor");
}

// Transformers 4 writes rope_theta and rope_scaling; Transformers 5 puts both in rope_parameters.
RopeConfig read_rope(const ConfigField& root, int max_positions) {
  const ConfigField parameters = root["rope_parameters"];
  const ConfigField scaling =
      root["rope_scaling"].has_content() ? root["rope_scaling"] : parameters;
  scaling["full_attention"].check(!scaling["full_attention"].given(),
                                  "RoPE parameters by layer type are not supported");
  RopeConfig rope;
  for (const ConfigField& place :
       {parameters, root, scaling}) {  // the last that has a theta decides
    rope.theta = place["rope_theta"].number(rope.theta);
    place["rope_theta"].check(rope.theta > 1, "expected more than 1");
    const ConfigField fraction = place["partial_rotary_factor"];
    fraction.check(fraction.number(1) == 1, "rotating only part of a head is not supported");
  }
  const bool old_spelling = scaling["type"].given() && !scaling["rope_type"].given();
  const ConfigField type = scaling[old_spelling ? "type" : "rope_type"];
  type.check(type.given() || !scaling["factor"].given(), "a factor needs a type");
  if (type.text() == "llama3") {
    read_llama3_scaling(scaling, max_positions, rope);
  } else {
    type.check(type.text("default") == "default", "the supported types are default and llama3");
  }
  return rope;
}

std::optional<DType> read_dtype(const ConfigField& root) {
  const ConfigField field = root["dtype"].given() ? root["dtype"] : root["torch_dtype"];
  if (!field.given()) return std::nullopt;
  for (const DType dtype : {DType::kFloat32, DType::kBFloat16, DType::kFloat16}) {
    if (field.text() == name_of(dtype)) return dtype;
  }
  field.refuse("the supported types are float32, bfloat16 and float16");
}

std::vector<TokenId> read_eos(const ConfigField& field, const Architecture& defaults,
                              int vocab_size) {
  if (field.absent() && defaults.eos_token_id) return {*defaults.eos_token_id};
  std::vector<TokenId> ids;
  for (const ConfigField& item : field.items()) ids.push_back(item.integer(0, vocab_size - 1));
  return ids;
}

// Published Qwen configs give a sliding_window that use_sliding_window leaves switched off.
void refuse_sliding_windows(const ConfigField& root, const ModelConfig& config) {
  constexpr std::string_view kReason = "sliding-window attention is not supported";
  const ConfigField window = root["sliding_window"];
  if (root["layer_types"].given()) {
    for (const ConfigField& type : root["layer_types"].items()) {
      type.check(type.text() == "full_attention", "only full_attention is supported");
    }
  } else if (config.model_type == "llama") {
    window.check(window.number(config.max_positions) >= config.max_positions, kReason);
  } else if (root["use_sliding_window"].flag() && (window.absent() || window.given())) {
    const double full_layers = root["max_window_layers"].number(28);
    root["use_sliding_window"].check(full_layers >= config.layers, kReason);
  }
}

void refuse_missing_features(const ConfigField& root, const ModelConfig& config) {
  const ConfigField quantization = root["quantization_config"];
  quantization.check(!quantization.given(), "quantised checkpoints are not supported");
  root["hidden_act"].check(root["hidden_act"].text("silu") == "silu", "only silu is supported");
  root["mlp_bias"].check(!root["mlp_bias"].flag(), "biases in the MLP are not supported");
  // Qwen2 has its three biases whatever this key says.
  root["attention_bias"].check(config.qkv_bias || !root["attention_bias"].flag(),
                               "a bias on o_proj is not supported");
  refuse_sliding_windows(root, config);
}

}  // namespace

ModelConfig read_decoder_config(const ConfigField& root, const std::string& default_type) {
  const Architecture& architecture = find_architecture(root["model_type"], default_type);
  ModelConfig config{.model_type = std::string(architecture.model_type),
                     .qkv_bias = architecture.qkv_bias,
                     .qk_norm = architecture.qk_norm};
  read_sizes(root, architecture, config);
  refuse_missing_features(root, config);
  const double epsilon = root["rms_norm_eps"].number(1e-6);
  root["rms_norm_eps"].check(epsilon >= 1e-30 && epsilon <= 1, "expected from 1e-30 to 1");
  config.norm_epsilon = static_cast<float>(epsilon);
  config.rope = read_rope(root, config.max_positions);
  return config;
}

void require_causal(const ConfigField& root) {
  root["is_causal"].check(root["is_causal"].flag(true), "only causal attention is supported");
}

ModelConfig read_model_config(const std::filesystem::path& folder) {
  const ConfigField root = ConfigField::read(folder);
  ModelConfig config = read_decoder_config(root);
  require_causal(root);
  const Architecture& architecture = find_architecture(root["model_type"], "");
  config.folder = folder;
  config.mtp_layers = root["num_nextn_predict_layers"].integer(0, kMaxCount, 0);
  config.tied_embeddings = root["tie_word_embeddings"].flag();
  config.dtype = read_dtype(root);
  config.eos_token_ids = read_eos(root["eos_token_id"], architecture, config.vocab_size);
  return config;
}

}  // namespace outrider
