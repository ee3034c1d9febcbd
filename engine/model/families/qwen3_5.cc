// Qwen3.5 to 3.8 and Qwen3-Next: three layers of Gated DeltaNet to each of gated attention, norms
// that scale by 1 + w, and an MLP or experts with a shared one.

#include "engine/model/families/family.h"

namespace outrider {
namespace {

DeltaNetSpec read_delta_net(const ConfigField& root) {
  const ConfigField values = root["linear_num_value_heads"];
  const DeltaHeads heads{
      .key_heads = root["linear_num_key_heads"].integer(1, kMaxModelCount, 16),
      .value_heads = values.integer(1, kMaxModelCount, 32),
      .key_dim = read_width(root["linear_key_head_dim"], kMaxModelCount, 128),
      .value_dim = read_width(root["linear_value_head_dim"], kMaxModelCount, 128)};
  values.check(heads.value_heads % heads.key_heads == 0,
               "expected a multiple of linear_num_key_heads, ", heads.key_heads);
  const ConfigField taps = root["linear_conv_kernel_dim"];
  taps.check(taps.number(kConvTaps) == kConvTaps, "only ", kConvTaps, " is supported");
  const ConfigField gate = root["output_gate_type"];
  gate.check(gate.text("silu") == "silu" || gate.text() == "swish", "only swish is supported");
  return {heads};
}

void place_mixers(const ConfigField& root, const DeltaNetSpec& delta_net, ModelConfig& config) {
  const std::vector<ConfigField> types = root["layer_types"].items();
  root["layer_types"].check(types.empty() || types.size() == config.layers.size(),
                            "expected a type for each of the ", config.layers.size(), " layers");
  const int interval = root["full_attention_interval"].integer(1, kMaxModelCount, 4);
  config.norm_offset = 1;
  for (int index = 0; index < config.layer_count(); ++index) {
    LayerSpec& layer = config.layers[index];
    layer.attention().qk_norm = layer.attention().has_gate = true;
    const bool attends =
        types.empty() ? (index + 1) % interval == 0 : types[index].text() == "full_attention";
    if (attends) continue;
    if (!types.empty()) {
      types[index].check(types[index].text() == "linear_attention",
                         "the supported types are full_attention and linear_attention");
    }
    layer.mixer = delta_net;
  }
  root["layer_types"].check(config.find_attention() != nullptr,
                            "at least one layer must be full_attention");
}

ExpertsSpec read_experts(const ConfigField& root, int default_count, int default_top_k) {
  ExpertsSpec spec = read_qwen_experts(root, default_count, default_top_k, 512);
  spec.shared_width = read_width(root["shared_expert_intermediate_size"], kMaxExpertWidth, 512);
  root["num_experts"].check(spec.experts < kMaxExperts && spec.top_k < kMaxTopK,
                            "with the shared expert there are too many");
  spec.renormalizes = true;
  return spec;
}

void describe_dense(const ConfigField& root, ModelConfig& config) {
  place_mixers(root, read_delta_net(root), config);
}

void describe_moe(const ConfigField& root, ModelConfig& config) {
  describe_dense(root, config);
  const ExpertsSpec experts = read_experts(root, 256, 8);
  root["num_experts"].check(experts.experts > 0, "expected at least 1");
  for (LayerSpec& layer : config.layers) layer.feed_forward = experts;
}

void describe_next(const ConfigField& root, ModelConfig& config) {
  DeltaNetSpec delta_net = read_delta_net(root);
  delta_net.is_grouped_by_key_head = true;
  place_mixers(root, delta_net, config);
  ExpertsSpec experts = read_experts(root, 512, 10);
  experts.renormalizes = root["norm_topk_prob"].flag(true);
  place_qwen_experts(root, experts, config);
}

}  // namespace

Family qwen3_5_family() {
  return {.model_type = "qwen3_5",
          .defaults = {.vocab_size = 248320,
                       .intermediate_size = 12288,
                       .max_positions = 32768,
                       .query_heads = 16,
                       .kv_heads = 4,
                       .head_dim = 256,
                       .rotated_share = 0.25},
          .window_rule = WindowRule::kNever,
          .describe = describe_dense,
          .mtp = MtpLayout{.all_layers = "mtp.",
                           .first_layer = "mtp.layers.0.",
                           .fc = "mtp.fc.weight",
                           .hidden_norm = "mtp.pre_fc_norm_hidden.weight",
                           .embedding_norm = "mtp.pre_fc_norm_embedding.weight",
                           .final_norm = "mtp.norm.weight",
                           .feeds_back_normed = true,
                           .reads_normed = true},
          .other_towers = {"model.visual."}};
}

Family qwen3_5_moe_family() {
  Family family = qwen3_5_family();
  family.model_type = "qwen3_5_moe";
  family.defaults.hidden_size = 2048;
  family.defaults.layers = 40;
  family.defaults.kv_heads = 2;
  family.describe = describe_moe;
  return family;
}

Family qwen3_next_family() {
  Family family = qwen3_5_moe_family();
  family.model_type = "qwen3_next";
  family.defaults.vocab_size = 151936;
  family.defaults.intermediate_size = 5632;
  family.defaults.layers = 48;
  family.describe = describe_next;
  family.other_towers = {};
  return family;
}

}  // namespace outrider
