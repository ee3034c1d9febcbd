#include "engine/model/families/family.h"

#include "engine/ops/ops.h"

namespace outrider {
namespace {

const std::vector<Family>& families() {
  static const std::vector<Family> all = {
      llama_family(),     mistral_family(), qwen2_family(),       qwen3_family(),
      qwen3_moe_family(), qwen3_5_family(), qwen3_5_moe_family(), qwen3_next_family(),
      mimo_family(),      smollm3_family(), granite_moe_family()};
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

int read_top_k(const ConfigField& root, int experts, int fallback) {
  const ConfigField field = root["num_experts_per_tok"];
  const int top_k = field.integer(1, kMaxTopK, fallback);
  field.check(top_k <= experts, top_k, " is more than the ", experts, " experts");
  return top_k;
}

}  // namespace outrider
