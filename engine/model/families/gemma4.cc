// Gemma 4: sliding and full layers with heads and RoPE of their own, a norm after each block as
// well as before it, and soft-capped logits. The 26B has experts beside each MLP. The E sizes have
// per-layer embeddings, and their last layers read the keys and values of earlier ones.

#include <array>
#include <charconv>
#include <cmath>

#include "engine/model/families/family.h"
#include "engine/model/model_config.h"

namespace outrider {
namespace {

// Quantisers give each expert tensors of its own.
constexpr std::array kGemmaExpertLayouts = {
    ExpertNames{"router.proj.weight", "experts.gate_up_proj", "experts.gate_up_proj",
                "experts.down_proj", "router.per_expert_scale"},
    ExpertNames{"router.proj.weight", "experts.{}.gate_proj.weight", "experts.{}.up_proj.weight",
                "experts.{}.down_proj.weight", "router.per_expert_scale"}};

// Transformers makes the last layer a full one, whatever the list says.
std::vector<bool> read_gemma_sliding_layers(const ConfigField& root, int layers) {
  std::vector<bool> slides = read_sliding_layers(root, layers);
  while (std::ssize(slides) < layers) slides.push_back(slides.size() % 6 != 5);
  slides.back() = false;
  return slides;
}

void set_heads(const ConfigField& head_dim, const ConfigField& kv_heads, AttentionSpec& attention) {
  attention.head_dim = read_width(head_dim, kMaxModelCount, attention.head_dim);
  attention.kv_heads = kv_heads.integer(1, kMaxModelCount, attention.kv_heads);
  kv_heads.check(attention.query_heads % attention.kv_heads == 0, attention.kv_heads,
                 " KV heads do not divide num_attention_heads, ", attention.query_heads);
}

// Published configs have two keys for all full layers, and Transformers 5 saves per_layer_config.
void read_head_sizes(const ConfigField& root, ModelConfig& config) {
  const ConfigField by_layer = root["per_layer_config"];
  for (LayerSpec& layer : config.layers) {
    AttentionSpec& attention = layer.attention();
    if (!by_layer.absent() || attention.window > 0) continue;
    attention.head_dim = 512;
    set_heads(
        root["global_head_dim"],
        root[attention.values_are_keys ? "num_global_key_value_heads" : "num_key_value_heads"],
        attention);
  }
  for (const std::string& key : by_layer.keys()) {
    const ConfigField own = by_layer[key];
    size_t index = 0;
    const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), index);
    own.check(
        error == std::errc() && end == key.data() + key.size() && index < config.layers.size(),
        "expected the number of a layer for its key");
    for (const std::string& setting : own.keys()) {
      own[setting].check(setting == "head_dim" || setting == "num_key_value_heads",
                         "only head_dim and num_key_value_heads can differ by layer");
    }
    set_heads(own["head_dim"], own["num_key_value_heads"], config.layers[index].attention());
  }
}

void read_rope(const ConfigField& parameters, AttentionSpec& attention) {
  const bool is_full = attention.window == 0;
  const ConfigField own = parameters[is_full ? "full_attention" : "sliding_attention"];
  RopeConfig rope;
  if (is_full)
    rope = {.type = RopeConfig::Type::kProportional, .theta = 1e6, .rotated_share = 0.25};
  if (parameters.given()) rope = read_layer_rope_config(own);
  own.check(rope.rotated_dim(attention.head_dim) > 0, "RoPE would turn no element");
  attention.rope = rope;
}

// The last layers read the last earlier layer of their type. If all share, as an assistant's do,
// that is one of another model's, which whoever reads the assistant's config fills in.
void share_kv(const ConfigField& root, ModelConfig& config) {
  const ConfigField count = root["num_kv_shared_layers"];
  const int owners = config.layer_count() - count.integer(0, config.layer_count(), 0);
  if (owners == 0) return;
  for (int index = owners; index < config.layer_count(); ++index) {
    LayerSpec& layer = config.layers[index];
    layer.attention().kv_source =
        find_kv_source(std::span(config.layers).first(owners), layer.attention());
    count.check(layer.attention().kv_source.has_value(), "layer ", index,
                " would have no earlier layer of its type and head sizes to read");
    if (root["use_double_wide_mlp"].flag()) std::get<MlpSpec>(layer.feed_forward).width *= 2;
  }
}

void describe_gemma(const ConfigField& root, int default_window, ModelConfig& config) {
  const ConfigField both_ways = root["use_bidirectional_attention"];
  both_ways.check(both_ways.text("vision") == "vision", "only causal attention is supported");
  const Gating gating = read_gating(root["hidden_activation"], kGeglu);
  const int window = root["sliding_window"].integer(1, kMaxModelPositions, default_window);
  const std::vector<bool> slides = read_gemma_sliding_layers(root, config.layer_count());
  for (int index = 0; index < config.layer_count(); ++index) {
    LayerSpec& layer = config.layers[index];
    AttentionSpec& attention = layer.attention();
    attention.qk_norm = attention.value_norm = layer.post_norms = true;
    attention.scale = 1;
    attention.window = slides[index] ? window : 0;
    attention.values_are_keys = !slides[index] && root["attention_k_eq_v"].flag();
    std::get<MlpSpec>(layer.feed_forward).gating = gating;
  }
  read_head_sizes(root, config);
  for (LayerSpec& layer : config.layers) read_rope(root["rope_parameters"], layer.attention());
  share_kv(root, config);
  config.embedding_scale = std::sqrt(static_cast<float>(config.hidden_size));
  config.rounds_embedding_scale = config.overflows_float16 = true;
  config.logit_soft_cap = read_soft_cap(root["final_logit_softcapping"]);
}

void add_parallel_experts(const ConfigField& root, ModelConfig& config) {
  const int experts = root["num_experts"].integer(1, kMaxExperts);
  const ExpertsSpec spec{.experts = experts,
                         .top_k = root["top_k_experts"].integer(1, std::min(experts, kMaxTopK)),
                         .width = read_width(root["moe_intermediate_size"], kMaxExpertWidth, {}),
                         .renormalizes = true,
                         .layouts = kGemmaExpertLayouts,
                         .gating = std::get<MlpSpec>(config.layers.front().feed_forward).gating};
  for (LayerSpec& layer : config.layers) layer.parallel_experts = spec;
}

void describe_gemma4(const ConfigField& root, ModelConfig& config) {
  describe_gemma(root, 512, config);
  if (root["enable_moe_block"].flag()) add_parallel_experts(root, config);
  const ConfigField width = root["hidden_size_per_layer_input"];
  if (!width.absent() && width.number(0) == 0) return;
  config.layer_embedding_width = read_width(width, kMaxExpertWidth, 256);
  config.layer_embedding_rows =
      root["vocab_size_per_layer_input"].integer(config.vocab_size, INT32_MAX, 262144);
}

}  // namespace

Family gemma4_family() {
  return {.model_type = "gemma4",
          .defaults = {.vocab_size = 262144,
                       .hidden_size = 2304,
                       .intermediate_size = 9216,
                       .layers = 30,
                       .max_positions = 131072,
                       .query_heads = 8,
                       .kv_heads = 4,
                       .head_dim = 256,
                       .eos_token_id = 1,
                       .tied_embeddings = true},
          .window_rule = WindowRule::kNever,
          .describe = describe_gemma4,
          .other_towers = {"model.vision_tower.", "model.vision_embedder.", "model.embed_vision.",
                           "model.audio_tower.", "model.embed_audio."}};
}

// The 12B, whose class has neither experts nor per-layer embeddings.
Family gemma4_unified_family() {
  Family family = gemma4_family();
  family.model_type = "gemma4_unified";
  family.defaults.max_positions = 262144;
  family.describe = [](const ConfigField& root, ModelConfig& config) {
    describe_gemma(root, 1024, config);
  };
  return family;
}

}  // namespace outrider
