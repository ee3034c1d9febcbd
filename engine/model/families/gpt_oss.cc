// gpt-oss: experts with biases and a clamped GLU in every layer, attention with biases and sinks,
// and a short window in every other layer.

#include <array>

#include "engine/model/families/family.h"
#include "engine/model/model_config.h"

namespace outrider {
namespace {

constexpr std::array kGptOssExpertLayouts = {ExpertNames{.router = "mlp.router.weight",
                                                         .gate = "mlp.experts.gate_up_proj",
                                                         .up = "mlp.experts.gate_up_proj",
                                                         .down = "mlp.experts.down_proj",
                                                         .router_bias = "mlp.router.bias",
                                                         .is_interleaved = true,
                                                         .is_transposed = true}};

Gating read_clamped_gating(const ConfigField& root) {
  const double limit = root["swiglu_limit"].number(7);
  root["swiglu_limit"].check(limit > 0 && limit <= 1e9, "expected above 0, and at most 1e9");
  return {.slope = 1.702F, .limit = static_cast<float>(limit), .up_offset = 1};
}

void describe_gpt_oss(const ConfigField& root, ModelConfig& config) {
  // Without them Transformers would assume YaRN here, unlike in any other family.
  root["rope_scaling"].check(root["rope_scaling"].given() || root["rope_parameters"].given(),
                             "gpt-oss needs this or rope_parameters");
  const int experts = root["num_local_experts"].integer(1, kMaxExperts, 128);
  const ExpertsSpec spec{.experts = experts,
                         .top_k = read_top_k(root, experts, 4),
                         .width = read_width(root["intermediate_size"], kMaxExpertWidth, 2880),
                         .renormalizes = true,
                         .layouts = kGptOssExpertLayouts,
                         .gating = read_clamped_gating(root)};
  const std::vector<bool> listed = read_sliding_layers(root, config.layer_count());
  for (int index = 0; index < config.layer_count(); ++index) {
    LayerSpec& layer = config.layers[index];
    layer.feed_forward = spec;
    layer.attention().has_sinks = true;
    if (listed.empty() ? index % 2 == 0 : listed[index]) {
      layer.attention().window = root["sliding_window"].integer(1, kMaxModelPositions, 128);
    }
  }
}

}  // namespace

Family gpt_oss_family() {
  return {.model_type = "gpt_oss",
          .defaults = {.vocab_size = 201088,
                       .hidden_size = 2880,
                       .intermediate_size = 2880,
                       .layers = 36,
                       .max_positions = 131072,
                       .query_heads = 64,
                       .kv_heads = 8,
                       .head_dim = 64,
                       .rope_theta = 150000,
                       .norm_epsilon = 1e-5,
                       .attention_bias = true},
          .window_rule = WindowRule::kNever,
          .describe = describe_gpt_oss,
          .draft_layer_type = "llama"};
}

}  // namespace outrider
