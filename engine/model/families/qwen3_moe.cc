// Qwen3-MoE: Qwen3 with a mixture of experts in place of some or all MLPs.

#include <array>

#include "engine/model/families/family.h"

namespace outrider {
namespace {

constexpr std::array kQwen3ExpertLayouts = {
    ExpertNames{"mlp.gate.weight", "mlp.experts.{}.gate_proj.weight",
                "mlp.experts.{}.up_proj.weight", "mlp.experts.{}.down_proj.weight"},
    ExpertNames{"mlp.gate.weight", "mlp.experts.gate_up_proj", "mlp.experts.gate_up_proj",
                "mlp.experts.down_proj"}};

void describe_qwen3_moe(const ConfigField& root, ModelConfig& config) {
  qwen3_family().describe(root, config);
  ExpertsSpec spec = read_qwen_experts(root, 128, 8, 768);
  spec.renormalizes = root["norm_topk_prob"].flag();
  place_qwen_experts(root, spec, config);
}

}  // namespace

ExpertsSpec read_qwen_experts(const ConfigField& root, int default_count, int default_top_k,
                              int default_width) {
  // Published configs have the first key, and Transformers 5 saves the second.
  const ConfigField count = root[root["num_experts"].given() ? "num_experts" : "num_local_experts"];
  const int experts = count.integer(0, kMaxExperts, default_count);
  if (experts == 0) return {};
  return {.experts = experts,
          .top_k = read_top_k(root, experts, default_top_k),
          .width = read_width(root["moe_intermediate_size"], kMaxExpertWidth, default_width),
          .layouts = kQwen3ExpertLayouts};
}

void place_qwen_experts(const ConfigField& root, const ExpertsSpec& spec, ModelConfig& config) {
  if (spec.experts == 0) return;
  std::vector<bool> stays_dense(kMaxModelCount);
  for (const ConfigField& layer : root["mlp_only_layers"].items())
    stays_dense[layer.integer(0, kMaxModelCount - 1)] = true;
  const int step = root["decoder_sparse_step"].integer(1, kMaxModelCount, 1);
  for (int layer = step - 1; layer < config.layer_count(); layer += step) {
    if (!stays_dense[layer]) config.layers[layer].feed_forward = spec;
  }
}

Family qwen3_moe_family() {
  return {.model_type = "qwen3_moe",
          .defaults = {.vocab_size = 151936,
                       .hidden_size = 2048,
                       .intermediate_size = 6144,
                       .layers = 24,
                       .max_positions = 32768,
                       .kv_heads = 4,
                       .sliding_window = 4096},
          .window_rule = WindowRule::kSwitched,
          .describe = describe_qwen3_moe};
}

}  // namespace outrider
