#include "engine/model/model_config.h"

#include <algorithm>
#include <cmath>
#include <string_view>

#include "engine/checkpoint/formats/quantization_config.h"
#include "engine/model/families/family.h"

namespace outrider {
namespace {

constexpr int kMaxVocabulary = 1 << 24;

AttentionSpec read_attention(const ConfigField& root, const ConfigDefaults& defaults, int hidden) {
  const int heads = root["num_attention_heads"].integer(1, kMaxModelCount, defaults.query_heads);
  const ConfigField field = root["num_key_value_heads"];
  const int kv_heads =
      field.integer(1, kMaxModelCount, field.absent() ? defaults.kv_heads.value_or(heads) : heads);
  field.check(heads % kv_heads == 0, kv_heads, " KV heads do not divide num_attention_heads, ",
              heads);
  const bool has_biases = root["attention_bias"].flag(defaults.attention_bias);
  return {.query_heads = heads,
          .kv_heads = kv_heads,
          .head_dim = read_width(root["head_dim"], kMaxModelCount,
                                 defaults.head_dim.value_or(hidden / heads)),
          .qkv_bias = has_biases,
          .output_bias = has_biases};
}

void read_sizes(const ConfigField& root, const ConfigDefaults& defaults, ModelConfig& config) {
  config.vocab_size = root["vocab_size"].integer(1, kMaxVocabulary, defaults.vocab_size);
  config.hidden_size = read_width(root["hidden_size"], kMaxModelWidth, defaults.hidden_size);
  const MlpSpec mlp{
      read_width(root["intermediate_size"], kMaxModelWidth, defaults.intermediate_size)};
  const int layers = root["num_hidden_layers"].integer(1, kMaxModelCount, defaults.layers);
  config.max_positions =
      root["max_position_embeddings"].integer(1, kMaxModelPositions, defaults.max_positions);
  config.layers.assign(layers, {read_attention(root, defaults, config.hidden_size), mlp});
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

std::vector<TokenId> read_eos(const ConfigField& field, const ConfigDefaults& defaults,
                              int vocab_size) {
  if (field.absent() && defaults.eos_token_id) return {*defaults.eos_token_id};
  std::vector<TokenId> ids;
  for (const ConfigField& item : field.items()) ids.push_back(item.integer(0, vocab_size - 1));
  return ids;
}

// Whether a layer has a window, if layer_types does not say. Published Qwen configs give a
// sliding_window that use_sliding_window leaves switched off.
bool slides_by_rule(const ConfigField& root, WindowRule rule, const LayerSpec& layer, int index) {
  if (rule == WindowRule::kAlways) return true;
  if (!root["use_sliding_window"].flag()) return false;
  if (rule == WindowRule::kByLayer) return index >= root["max_window_layers"].number(28);
  return rule == WindowRule::kSwitched || !layer.attention().uses_rope;
}

void read_sliding_windows(const ConfigField& root, const Family& family, ModelConfig& config) {
  const WindowRule rule = family.window_rule;
  if (rule == WindowRule::kNever) return;
  const std::vector<bool> listed = read_sliding_layers(root, config.layer_count());
  const bool follows_list = !listed.empty() && rule != WindowRule::kSwitched;
  const ConfigField size = root["sliding_window"];
  if (!size.given() && !(size.absent() && family.defaults.sliding_window)) return;
  for (int index = 0; index < config.layer_count(); ++index) {
    LayerSpec& layer = config.layers[index];
    if (!(follows_list ? listed[index] : slides_by_rule(root, rule, layer, index))) continue;
    const int window = size.integer(1, kMaxModelPositions, family.defaults.sliding_window);
    if (window < config.max_positions) layer.attention().window = window;
  }
}

// As in vLLM, linear scaling and YaRN lengthen the context, while Llama 3's configs give the
// result.
void settle_context(ModelConfig& config) {
  const RopeConfig& rope = config.rope;
  if (rope.type != RopeConfig::Type::kLinear && rope.type != RopeConfig::Type::kYarn) return;
  config.max_positions = static_cast<int>(
      std::min<double>(std::round(rope.original_max_positions * rope.factor), kMaxModelPositions));
  config.context_note = concat("RoPE scaling stretches the model's context of ",
                               rope.original_max_positions, " tokens to ", config.max_positions);
}

// Draft heads for Gemma may be Llamas with its activation.
void read_activation(const ConfigField& field, ModelConfig& config) {
  const Gating gating = read_gating(field, {});
  if (gating == Gating()) return;
  for (LayerSpec& layer : config.layers) {
    auto* mlp = std::get_if<MlpSpec>(&layer.feed_forward);
    if (mlp == nullptr || !layer.attends()) field.refuse("only silu is supported in this model");
    mlp->gating = gating;
  }
}

void read_shared_rope(const ConfigField& root, const ConfigDefaults& defaults,
                      ModelConfig& config) {
  config.rope =
      read_rope_config(root, config.max_positions, defaults.rope_theta, defaults.rotated_share);
  const int rotated = config.rotated_dim(*config.find_attention());
  root["partial_rotary_factor"].check(rotated >= 2 && rotated % 2 == 0, "RoPE cannot turn ",
                                      rotated, " elements");
}

void refuse_missing_features(const ConfigField& root, const ModelConfig& config) {
  root["mlp_bias"].check(!root["mlp_bias"].flag(), "biases in the MLP are not supported");
  const AttentionSpec& attention = *config.find_attention();
  root["attention_bias"].check(!attention.qkv_bias || !(attention.has_gate || attention.value_norm),
                               "biases are not supported in this model's attention");
}

ModelConfig read_layers(const ConfigField& root, const Family& family) {
  ModelConfig config{.model_type = std::string(family.model_type)};
  read_sizes(root, family.defaults, config);
  if (family.describe != nullptr) family.describe(root, config);
  read_activation(root["hidden_act"], config);
  refuse_missing_features(root, config);
  const double epsilon = root["rms_norm_eps"].number(family.defaults.norm_epsilon);
  root["rms_norm_eps"].check(epsilon >= 1e-30 && epsilon <= 1, "expected from 1e-30 to 1");
  config.norm_epsilon = static_cast<float>(epsilon);
  if (!config.find_attention()->rope) read_shared_rope(root, family.defaults, config);
  return config;
}

}  // namespace

ModelConfig read_decoder_config(const ConfigField& root, const std::string& default_type) {
  const Family& family = require_family(root["model_type"], default_type);
  return read_layers(
      root, family.draft_layer_type.empty() ? family : *find_family(family.draft_layer_type));
}

void require_causal(const ConfigField& root) {
  root["is_causal"].check(root["is_causal"].flag(true), "only causal attention is supported");
}

std::vector<bool> read_sliding_layers(const ConfigField& root, int layers) {
  std::vector<bool> slides;
  for (const ConfigField& type : root["layer_types"].items()) {
    slides.push_back(type.text() == "sliding_attention");
    type.check(slides.back() || type.text() == "full_attention",
               "the supported types are full_attention and sliding_attention");
  }
  root["layer_types"].check(slides.empty() || std::ssize(slides) == layers,
                            "expected a type for each of the ", layers, " layers");
  return slides;
}

ModelConfig read_model_config(const std::filesystem::path& folder) {
  const ConfigField top = ConfigField::read(folder);
  const Family& family = require_family(top["model_type"], "");
  const bool is_nested = !family.other_towers.empty() && top["text_config"].given();
  const ConfigField root = is_nested ? top["text_config"] : top;
  ModelConfig config = read_layers(root, family);
  require_causal(root);
  const ConfigField sharers = root["num_kv_shared_layers"];
  sharers.check(sharers.number(0) < config.layer_count(), "some layer must have keys and values");
  read_quantization_config(folder);  // for its refusals, which so come before any about weights
  settle_context(config);
  read_sliding_windows(root, family, config);
  config.folder = folder;
  config.mtp_layers = root["num_nextn_predict_layers"].integer(
      0, kMaxModelCount, root["mtp_num_hidden_layers"].integer(0, kMaxModelCount, 0));
  config.tied_embeddings = top["tie_word_embeddings"].flag(
      root["tie_word_embeddings"].flag(family.defaults.tied_embeddings));
  config.dtype = read_dtype(root);
  if (!config.dtype) config.dtype = read_dtype(top);
  config.eos_token_ids = read_eos(root["eos_token_id"], family.defaults, config.vocab_size);
  return config;
}

}  // namespace outrider
