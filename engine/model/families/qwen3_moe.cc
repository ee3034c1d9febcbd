// Qwen3-MoE: Qwen3 with a mixture of experts in place of some or all MLPs.

#include <array>

#include "engine/model/families/family.h"
#include "engine/ops/routing.h"

namespace outrider {
namespace {

constexpr std::array kQwen3ExpertLayouts = {
    ExpertNames{"mlp.gate.weight", "mlp.experts.{}.gate_proj.weight",
                "mlp.experts.{}.up_proj.weight", "mlp.experts.{}.down_proj.weight"},
    ExpertNames{"mlp.gate.weight", "mlp.experts.gate_up_proj", "mlp.experts.gate_up_proj",
                "mlp.experts.down_proj"}};

void describe_qwen3_moe(const ConfigField& root, ModelConfig& config) {
  qwen3_family().describe(root, config);
  // Published configs have the first key, and Transformers 5 saves the second.
  const ConfigField count = root[root["num_experts"].given() ? "num_experts" : "num_local_experts"];
  const int experts = count.integer(0, kMaxExperts, 128);
  if (experts == 0) return;
  const ExpertsSpec spec{.experts = experts,
                         .top_k = read_top_k(root, experts, 8),
                         .width = read_width(root["moe_intermediate_size"], kMaxExpertWidth, 768),
                         .renormalizes = root["norm_topk_prob"].flag(),
                         .layouts = kQwen3ExpertLayouts};
  std::vector<bool> stays_dense(kMaxModelCount);
  for (const ConfigField& layer : root["mlp_only_layers"].items())
    stays_dense[layer.integer(0, kMaxModelCount - 1)] = true;
  const int step = root["decoder_sparse_step"].integer(1, kMaxModelCount, 1);
  for (int layer = step - 1; layer < config.layer_count(); layer += step) {
    if (!stays_dense[layer]) config.layers[layer].feed_forward = spec;
  }
}

}  // namespace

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
