// GraniteMoe: Llama with a mixture of experts in every layer, and four constant multipliers.

#include <array>

#include "engine/model/families/family.h"
#include "engine/ops/routing.h"

namespace outrider {
namespace {

constexpr std::array kGraniteExpertLayouts = {
    ExpertNames{"block_sparse_moe.router.layer.weight", "block_sparse_moe.input_linear.weight",
                "block_sparse_moe.input_linear.weight", "block_sparse_moe.output_linear.weight"},
    ExpertNames{"block_sparse_moe.router.weight", "block_sparse_moe.experts.gate_up_proj",
                "block_sparse_moe.experts.gate_up_proj", "block_sparse_moe.experts.down_proj"}};

float read_multiplier(const ConfigField& field) {
  const double value = field.number(1);
  field.check(value >= 1e-9 && value <= 1e9, "expected from 1e-9 to 1e9");
  return static_cast<float>(value);
}

void describe_granite_moe(const ConfigField& root, ModelConfig& config) {
  config.embedding_scale = read_multiplier(root["embedding_multiplier"]);
  config.branch_scale = read_multiplier(root["residual_multiplier"]);
  config.logit_scale = 1 / read_multiplier(root["logits_scaling"]);
  const int experts = root["num_local_experts"].integer(1, kMaxExperts, 8);
  const ExpertsSpec spec{.experts = experts,
                         .top_k = read_top_k(root, experts, 2),
                         .width = read_width(root["intermediate_size"], kMaxExpertWidth, 11008),
                         .renormalizes = true,
                         .layouts = kGraniteExpertLayouts};
  for (LayerSpec& layer : config.layers) {
    layer.attention().scale = read_multiplier(root["attention_multiplier"]);
    layer.feed_forward = spec;
  }
}

}  // namespace

Family granite_moe_family() {
  Family family = llama_family();
  family.model_type = "granitemoe";
  family.describe = describe_granite_moe;
  return family;
}

}  // namespace outrider
