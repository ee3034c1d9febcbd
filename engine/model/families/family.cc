#include "engine/model/families/family.h"

#include "engine/ops/ops.h"

namespace outrider {
namespace {

const std::vector<Family>& families() {
  static const std::vector<Family> all = {
      llama_family(),          mistral_family(), qwen2_family(),       qwen3_family(),
      qwen3_moe_family(),      qwen3_5_family(), qwen3_5_moe_family(), qwen3_next_family(),
      mimo_family(),           smollm3_family(), granite_moe_family(), gemma4_family(),
      gemma4_unified_family(), gpt_oss_family()};
  return all;
}

}  // namespace

const Family* find_family(std::string_view model_type) {
  for (const Family& family : families()) {
    if (family.model_type == model_type) return &family;
    if (!family.other_towers.empty() && model_type == concat(family.model_type, "_text")) {
      return &family;
    }
  }
  return nullptr;
}

const Family& require_family(const ConfigField& model_type, const std::string& fallback) {
  if (const Family* family = find_family(model_type.text(fallback))) return *family;
  std::string supported;
  for (const Family& family : families()) {
    supported += concat(supported.empty() ? "" : ", ", family.model_type);
  }
  model_type.refuse("the supported types are " + supported);
}

int read_width(const ConfigField& field, int most, std::optional<int> fallback) {
  const int width = field.integer(kColumnUnit, most, fallback);
  field.check(width % kColumnUnit == 0, width, " is not a multiple of ", kColumnUnit);
  return width;
}

Gating read_gating(const ConfigField& field, const Gating& fallback) {
  if (!field.given()) return fallback;
  if (field.text() == "silu" || field.text() == "swish") return {};
  field.check(field.text() == "gelu_pytorch_tanh",
              "the supported activations are silu and gelu_pytorch_tanh");
  return kGeglu;
}

float read_soft_cap(const ConfigField& field) {
  const double cap = field.number(0);
  field.check(cap == 0 || (cap >= 1e-6 && cap <= 1e6), "expected from 1e-6 to 1e6");
  return static_cast<float>(cap);
}

int read_top_k(const ConfigField& root, int experts, int fallback) {
  const ConfigField field = root["num_experts_per_tok"];
  const int top_k = field.integer(1, kMaxTopK, fallback);
  field.check(top_k <= experts, top_k, " is more than the ", experts, " experts");
  return top_k;
}

std::optional<int> find_kv_source(std::span<const LayerSpec> layers, const AttentionSpec& reader) {
  for (int index = static_cast<int>(layers.size()) - 1; index >= 0; --index) {
    if (!layers[index].attends()) continue;
    const AttentionSpec& owner = layers[index].attention();
    if (owner.kv_source || (owner.window > 0) != (reader.window > 0)) continue;
    if (owner.head_dim == reader.head_dim && owner.kv_heads == reader.kv_heads) return index;
    break;
  }
  return std::nullopt;
}

}  // namespace outrider
