#include "tests/engine/support/tiny_model.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "core/hash.h"

namespace outrider {
namespace {

constexpr int kQueryHeads = 6;
constexpr int kKvHeads = 3;
constexpr int kHeadDim = 32;
constexpr int kIntermediate = 104;

}  // namespace

TinyModel::TinyModel(const TinyShape& shape) : shape_(shape) {
  const auto add = [&](const std::string& name, std::vector<int64_t> sizes, float gain) {
    const bool is_norm = sizes.size() == 1;
    const float scale = is_norm ? gain : gain * std::sqrt(3.0F / static_cast<float>(sizes[1]));
    std::vector<float> values(is_norm ? sizes[0] : sizes[0] * sizes[1]);
    const uint64_t seed = std::hash<std::string>()(name);
    for (size_t i = 0; i < values.size(); ++i) {
      const float value =
          signed_unit(mix_bits(seed + i)) + shape.noise * signed_unit(mix_bits(~seed + i));
      values[i] = (is_norm ? 1.0F : 0.0F) + scale * value;
    }
    tensors[name] = {name, std::move(sizes), std::move(values)};
  };
  add("model.embed_tokens.weight", {shape.vocab_size, kHidden}, 8);
  for (int layer = 0; layer < shape.layers; ++layer) {
    const std::string prefix = concat("model.layers.", layer, ".");
    add(prefix + "input_layernorm.weight", {kHidden}, 0.3F);
    add(prefix + "self_attn.q_proj.weight", {kQueryHeads * kHeadDim, kHidden}, 1.5F);
    add(prefix + "self_attn.k_proj.weight", {kKvHeads * kHeadDim, kHidden}, 1.5F);
    add(prefix + "self_attn.v_proj.weight", {kKvHeads * kHeadDim, kHidden}, 1);
    add(prefix + "self_attn.o_proj.weight", {kHidden, kQueryHeads * kHeadDim}, 2);
    add(prefix + "post_attention_layernorm.weight", {kHidden}, 0.3F);
    for (int expert = 0; expert < std::max(1, shape.experts); ++expert) {
      const std::string mlp =
          prefix + (shape.experts > 0 ? concat("mlp.experts.", expert, ".") : "mlp.");
      add(mlp + "gate_proj.weight", {kIntermediate, kHidden}, 1);
      add(mlp + "up_proj.weight", {kIntermediate, kHidden}, 1);
      add(mlp + "down_proj.weight", {kHidden, kIntermediate}, 1);
    }
    if (shape.experts == 0) continue;
    add(prefix + "mlp.gate.weight", {shape.experts, kHidden}, 1);
    add(prefix + "self_attn.q_norm.weight", {kHeadDim}, 0.3F);
    add(prefix + "self_attn.k_norm.weight", {kHeadDim}, 0.3F);
  }
  add("model.norm.weight", {kHidden}, 0.3F);
  add("lm_head.weight", {shape.vocab_size, kHidden}, 2);
}

void TinyModel::fill_row(const std::string& name, int row, float value) {
  NamedTensor& tensor = tensors.at(name);
  std::fill_n(tensor.values.begin() + row * tensor.shape[1], tensor.shape[1], value);
}

std::string TinyModel::save() const {
  folder_.write(
      "config.json",
      concat(R"({"model_type": ")", shape_.experts > 0 ? "qwen3_moe" : "llama",
             R"(", "num_experts": )", shape_.experts,
             R"(, "num_experts_per_tok": 2, "moe_intermediate_size": )", kIntermediate,
             R"(, "torch_dtype": "bfloat16", "hidden_size": )", kHidden,
             R"(, "intermediate_size": )", kIntermediate, R"(, "num_attention_heads": )",
             kQueryHeads, R"(, "num_key_value_heads": )", kKvHeads, R"(, "head_dim": )", kHeadDim,
             R"(, "num_hidden_layers": )", shape_.layers, R"(, "vocab_size": )", shape_.vocab_size,
             R"(, "max_position_embeddings": )", shape_.max_positions, "}"));
  std::vector<NamedTensor> list;
  list.reserve(tensors.size());
  for (const auto& [name, tensor] : tensors) list.push_back(tensor);
  write_safetensors(folder_.path() / "model.safetensors", list, DType::kBFloat16);
  return folder_.path();
}

}  // namespace outrider
