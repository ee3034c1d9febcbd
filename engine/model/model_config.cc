#include "engine/model/model_config.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <string_view>

#include "engine/model/config_field.h"
#include "engine/ops/ops.h"

namespace outrider {
namespace {

// Far above any published model, and low enough that a fused projection's width fits an int.
constexpr int kMaxVocabulary = 1 << 24;
constexpr int kMaxWidth = 1 << 20;
constexpr int kMaxCount = 1 << 10;  // of layers, of heads, and of a head's elements

// What differs between the model types. The sizes are Transformers' defaults for absent keys.
struct Architecture {
  std::string_view model_type;
  int vocab_size = 0;
  int intermediate_size = 0;
  int max_positions = 0;
  std::optional<int> kv_heads;  // otherwise as many as query heads
  std::optional<int> head_dim;  // otherwise hidden_size / query heads
  std::optional<TokenId> eos_token_id;
  std::optional<int> sliding_window;
  bool has_window_switch = false;  // the window counts only with use_sliding_window
  bool qkv_bias = false;
  bool qk_norm = false;
};

constexpr std::array kArchitectures = {
    Architecture{.model_type = "llama",
                 .vocab_size = 32000,
                 .intermediate_size = 11008,
                 .max_positions = 2048,
                 .eos_token_id = 2},
    Architecture{.model_type = "mistral",
                 .vocab_size = 32000,
                 .intermediate_size = 14336,
                 .max_positions = 131072,
                 .kv_heads = 8,
                 .eos_token_id = 2,
                 .sliding_window = 4096},
    Architecture{.model_type = "qwen2",
                 .vocab_size = 151936,
                 .intermediate_size = 22016,
                 .max_positions = 32768,
                 .kv_heads = 32,
                 .sliding_window = 4096,
                 .has_window_switch = true,
                 .qkv_bias = true},
    Architecture{.model_type = "qwen3",
                 .vocab_size = 151936,
                 .intermediate_size = 22016,
                 .max_positions = 32768,
                 .kv_heads = 32,
                 .head_dim = 128,
                 .sliding_window = 4096,
                 .has_window_switch = true,
                 .qk_norm = true},
    Architecture{.model_type = "mimo",  // Qwen2 with MTP layers
                 .vocab_size = 151936,
                 .intermediate_size = 22016,
                 .max_positions = 32768,
                 .kv_heads = 32,
                 .sliding_window = 4096,
                 .has_window_switch = true,
                 .qkv_bias = true},
};

const Architecture& find_architecture(const ConfigField& model_type, const std::string& fallback) {
  std::string supported;
  for (const Architecture& architecture : kArchitectures) {
    if (architecture.model_type == model_type.text(fallback)) return architecture;
    supported += concat(supported.empty() ? "" : ", ", architecture.model_type);
  }
  model_type.refuse("the supported types are " + supported);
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
      root["max_position_embeddings"].integer(1, kMaxModelPositions, defaults.max_positions);

  const int heads = config.query_heads = root["num_attention_heads"].integer(1, kMaxCount, 32);
  const ConfigField kv_heads = root["num_key_value_heads"];
  config.kv_heads =
      kv_heads.integer(1, kMaxCount, kv_heads.absent() ? defaults.kv_heads.value_or(heads) : heads);
  kv_heads.check(heads % config.kv_heads == 0, config.kv_heads,
                 " KV heads do not divide num_attention_heads, ", heads);
  config.head_dim = read_width(root["head_dim"], kMaxCount,
                               defaults.head_dim.value_or(config.hidden_size / heads));
}

std::optional<DType> read_dtype(const ConfigField& root) {
  const ConfigField field = root["dtype"].given() ? root["dtype"] : root["torch_dtype"];
  if (!field.given()) return std::nullopt;
  for (const DType dtype : {DType::kFloat32, DType::kBFloat16, DType::kFloat16}) {
    if (field.text() == name_of(dtype) || field.text() == concat("torch.", name_of(dtype)))
      return dtype;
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
bool has_sliding_layers(const ConfigField& root, const Architecture& architecture, int layers) {
  bool listed = false;
  for (const ConfigField& type : root["layer_types"].items()) {
    listed |= type.text() == "sliding_attention";
    type.check(type.text() == "sliding_attention" || type.text() == "full_attention",
               "the supported types are full_attention and sliding_attention");
  }
  if (!architecture.has_window_switch) return true;
  if (root["layer_types"].given()) return listed;
  return root["use_sliding_window"].flag() && root["max_window_layers"].number(28) < layers;
}

// How many positions some layer looks back over, its own included.
std::optional<int> read_sliding_window(const ConfigField& root, const Architecture& architecture,
                                       int layers) {
  const ConfigField window = root["sliding_window"];
  if (!has_sliding_layers(root, architecture, layers)) return std::nullopt;
  if (!window.given()) return window.absent() ? architecture.sliding_window : std::nullopt;
  return window.integer(1, kMaxModelPositions);
}

// As in vLLM, linear scaling and YaRN lengthen the context, while Llama 3's configs give the
// result. Within its window, sliding-window attention is full attention, the only kind that the ops
// have.
void settle_context(std::optional<int> window, ModelConfig& config) {
  const RopeConfig& rope = config.rope;
  if (rope.type == RopeConfig::Type::kLinear || rope.type == RopeConfig::Type::kYarn) {
    config.max_positions = static_cast<int>(std::min<double>(
        std::round(rope.original_max_positions * rope.factor), kMaxModelPositions));
    config.context_note = concat("RoPE scaling stretches the model's context of ",
                                 rope.original_max_positions, " tokens to ", config.max_positions);
  }
  if (window && *window < config.max_positions) {
    config.max_positions = *window;
    config.context_note = concat(
        "attention beyond the model's sliding_window is not supported, so its context ends at ",
        *window, " tokens");
  }
}

void refuse_missing_features(const ConfigField& root, const ModelConfig& config) {
  const ConfigField quantization = root["quantization_config"];
  quantization.check(!quantization.given(), "quantised checkpoints are not supported");
  const std::string activation = root["hidden_act"].text("silu");
  root["hidden_act"].check(activation == "silu" || activation == "swish", "only silu is supported");
  root["mlp_bias"].check(!root["mlp_bias"].flag(), "biases in the MLP are not supported");
  // Qwen2 has its three biases whatever this key says.
  root["attention_bias"].check(config.qkv_bias || !root["attention_bias"].flag(),
                               "a bias on o_proj is not supported");
}

ModelConfig read_layers(const ConfigField& root, const Architecture& architecture) {
  ModelConfig config{.model_type = std::string(architecture.model_type),
                     .qkv_bias = architecture.qkv_bias,
                     .qk_norm = architecture.qk_norm};
  read_sizes(root, architecture, config);
  refuse_missing_features(root, config);
  const double epsilon = root["rms_norm_eps"].number(1e-6);
  root["rms_norm_eps"].check(epsilon >= 1e-30 && epsilon <= 1, "expected from 1e-30 to 1");
  config.norm_epsilon = static_cast<float>(epsilon);
  config.rope = read_rope_config(root, config.max_positions);
  return config;
}

}  // namespace

// A head runs for as long as its target does, so its context cannot end at a window.
ModelConfig read_decoder_config(const ConfigField& root, const std::string& default_type) {
  const Architecture& architecture = find_architecture(root["model_type"], default_type);
  ModelConfig config = read_layers(root, architecture);
  constexpr std::string_view kReason = "sliding-window attention is not supported in a head";
  for (const ConfigField& type : root["layer_types"].items()) {
    type.check(type.text() != "sliding_attention", kReason);
  }
  const std::optional<int> window = read_sliding_window(root, architecture, config.layers);
  root["sliding_window"].check(!window || *window >= config.max_positions, kReason);
  return config;
}

void require_causal(const ConfigField& root) {
  root["is_causal"].check(root["is_causal"].flag(true), "only causal attention is supported");
}

ModelConfig read_model_config(const std::filesystem::path& folder) {
  const ConfigField root = ConfigField::read(folder);
  const Architecture& architecture = find_architecture(root["model_type"], "");
  ModelConfig config = read_layers(root, architecture);
  require_causal(root);
  settle_context(read_sliding_window(root, architecture, config.layers), config);
  config.folder = folder;
  config.mtp_layers = root["num_nextn_predict_layers"].integer(0, kMaxCount, 0);
  config.tied_embeddings = root["tie_word_embeddings"].flag();
  config.dtype = read_dtype(root);
  config.eos_token_ids = read_eos(root["eos_token_id"], architecture, config.vocab_size);
  return config;
}

}  // namespace outrider
