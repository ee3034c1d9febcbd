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
constexpr int kGlobalHeadDim = 64;
constexpr int kLayerEmbedding = 16;

}  // namespace

TinyModel::TinyModel(const TinyShape& shape) : shape_(shape) {
  add("model.embed_tokens.weight", {shape.vocab_size, kHidden}, shape.gemma_window > 0 ? 1 : 8);
  for (int layer = 0; layer < shape.layers; ++layer) {
    const std::string prefix = concat("model.layers.", layer, ".");
    add_norm(prefix + "input_layernorm.weight", kHidden);
    add_norm(prefix + "post_attention_layernorm.weight", kHidden);
    if (shape.gemma_window > 0) {
      add_gemma_layer(prefix, layer);
      continue;
    }
    if (shape.delta_dim > 0 && layer + 1 < shape.layers) {
      add_delta_net(prefix + "linear_attn.");
    } else {
      add_attention(prefix + "self_attn.");
    }
    for (int expert = 0; expert < std::max(1, shape.experts); ++expert) {
      add_mlp(prefix + (shape.experts > 0 ? concat("mlp.experts.", expert, ".") : "mlp."));
    }
    if (shape.experts > 0) add(prefix + "mlp.gate.weight", {shape.experts, kHidden}, 1);
  }
  if (shape.shared_kv_layers > 0) {
    const int width = shape.layers * kLayerEmbedding;
    add("model.embed_tokens_per_layer.weight", {shape.vocab_size, width}, 2);
    add("model.per_layer_model_projection.weight", {width, kHidden}, 1);
    add_norm("model.per_layer_projection_norm.weight", kLayerEmbedding);
  }
  add_norm("model.norm.weight", kHidden);
  add("lm_head.weight", {shape.vocab_size, kHidden}, 2);
}

void TinyModel::add(const std::string& name, std::vector<int64_t> sizes, float gain, float mean) {
  const bool is_vector = sizes.size() == 1;
  const float scale = is_vector ? gain : gain * std::sqrt(3.0F / static_cast<float>(sizes.back()));
  std::vector<float> values(is_vector ? sizes[0] : sizes[0] * sizes.back());
  const uint64_t seed = std::hash<std::string>()(name);
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = mean + scale * (signed_unit(mix_bits(seed + i)) +
                                shape_.noise * signed_unit(mix_bits(~seed + i)));
  }
  tensors[name] = {name, std::move(sizes), std::move(values)};
}

// Qwen3.5's scale by 1 + w.
void TinyModel::add_norm(const std::string& name, int size) {
  add(name, {size}, 0.3F, shape_.delta_dim > 0 ? 0 : 1);
}

void TinyModel::add_attention(const std::string& prefix) {
  const int gated = shape_.delta_dim > 0 ? 2 : 1;
  add(prefix + "q_proj.weight", {gated * kQueryHeads * kHeadDim, kHidden}, 1.5F);
  add(prefix + "k_proj.weight", {kKvHeads * kHeadDim, kHidden}, 1.5F);
  add(prefix + "v_proj.weight", {kKvHeads * kHeadDim, kHidden}, 1);
  add(prefix + "o_proj.weight", {kHidden, kQueryHeads * kHeadDim}, 2);
  if (shape_.experts == 0 && shape_.delta_dim == 0) return;
  add_norm(prefix + "q_norm.weight", kHeadDim);
  add_norm(prefix + "k_norm.weight", kHeadDim);
}

// It has as many value and key heads as attention has query and KV heads, and remembers for several
// pages.
void TinyModel::add_delta_net(const std::string& prefix) {
  const int values = kQueryHeads * shape_.delta_dim;
  const int convolved = 2 * kKvHeads * shape_.delta_dim + values;
  add(prefix + "in_proj_qkv.weight", {convolved, kHidden}, 1);
  add(prefix + "in_proj_z.weight", {values, kHidden}, 1);
  add(prefix + "in_proj_a.weight", {kQueryHeads, kHidden}, 1);
  add(prefix + "in_proj_b.weight", {kQueryHeads, kHidden}, 1);
  add(prefix + "conv1d.weight", {convolved, 1, 4}, 1);
  add(prefix + "A_log", {kQueryHeads}, 1, -4);
  add(prefix + "dt_bias", {kQueryHeads}, 0.5F);
  add(prefix + "norm.weight", {shape_.delta_dim}, 0.3F, 1);
  add(prefix + "out_proj.weight", {kHidden, values}, 2);
}

void TinyModel::add_mlp(const std::string& prefix) {
  add(prefix + "gate_proj.weight", {kIntermediate, kHidden}, 1);
  add(prefix + "up_proj.weight", {kIntermediate, kHidden}, 1);
  add(prefix + "down_proj.weight", {kHidden, kIntermediate}, 1);
}

// A layer that shares KV keeps the tensors for its own, as in some checkpoints.
void TinyModel::add_gemma_layer(const std::string& prefix, int layer) {
  const bool slides = layer % 2 == 0;
  const int dim = slides ? kHeadDim : kGlobalHeadDim;
  add(prefix + "self_attn.q_proj.weight", {kQueryHeads * dim, kHidden}, 1);
  add(prefix + "self_attn.k_proj.weight", {(slides ? kKvHeads : 1) * dim, kHidden}, 1);
  if (slides) add(prefix + "self_attn.v_proj.weight", {kKvHeads * dim, kHidden}, 1);
  add(prefix + "self_attn.o_proj.weight", {kHidden, kQueryHeads * dim}, 1);
  add(prefix + "self_attn.q_norm.weight", {dim}, 0.1F, 0.25F);
  add_norm(prefix + "self_attn.k_norm.weight", dim);
  add_norm(prefix + "pre_feedforward_layernorm.weight", kHidden);
  add_mlp(prefix + "mlp.");
  add_norm(prefix + "post_feedforward_layernorm.weight", kHidden);
  add(prefix + "layer_scalar", {1}, 0.1F, 0.8F);
  if (shape_.shared_kv_layers > 0) {
    add(prefix + "per_layer_input_gate.weight", {kLayerEmbedding, kHidden}, 1);
    add(prefix + "per_layer_projection.weight", {kHidden, kLayerEmbedding}, 1);
    add_norm(prefix + "post_per_layer_input_norm.weight", kHidden);
  }
  if (shape_.experts == 0) return;
  for (int expert = 0; expert < shape_.experts; ++expert) {
    add_mlp(concat(prefix, "experts.", expert, "."));
  }
  add(prefix + "router.proj.weight", {shape_.experts, kHidden}, 8);
  add_norm(prefix + "router.per_expert_scale", shape_.experts);
  for (const char* name :
       {"router.scale", "pre_feedforward_layernorm_2.weight", "post_feedforward_layernorm_1.weight",
        "post_feedforward_layernorm_2.weight"}) {
    add_norm(prefix + name, kHidden);
  }
}

std::string TinyModel::gemma_keys() const {
  std::string types;
  for (int layer = 0; layer < shape_.layers; layer += 2) {
    types += concat(layer > 0 ? ", " : "", R"("sliding_attention", "full_attention")");
  }
  return concat(
      R"("model_type": "gemma4_text", "eos_token_id": 2, "final_logit_softcapping": 8,
         "attention_k_eq_v": true, "num_global_key_value_heads": 1, "global_head_dim": )",
      kGlobalHeadDim, R"(, "layer_types": [)", types, R"(], "sliding_window": )",
      shape_.gemma_window, R"(, "num_kv_shared_layers": )", shape_.shared_kv_layers,
      R"(, "hidden_size_per_layer_input": )", shape_.shared_kv_layers > 0 ? kLayerEmbedding : 0,
      R"(, "vocab_size_per_layer_input": )", shape_.vocab_size, R"(, "enable_moe_block": )",
      shape_.experts > 0 ? "true" : "false", R"(, "num_experts": )", shape_.experts,
      R"(, "top_k_experts": 2, "moe_intermediate_size": )", kIntermediate);
}

std::string TinyModel::family_keys() const {
  if (shape_.gemma_window > 0) return gemma_keys();
  if (shape_.delta_dim > 0) {
    return concat(R"("model_type": "qwen3_5_text", "partial_rotary_factor": 0.5)",
                  R"(, "full_attention_interval": )", shape_.layers,
                  R"(, "linear_num_key_heads": )", kKvHeads, R"(, "linear_num_value_heads": )",
                  kQueryHeads, R"(, "linear_key_head_dim": )", shape_.delta_dim,
                  R"(, "linear_value_head_dim": )", shape_.delta_dim);
  }
  return concat(R"("model_type": ")", shape_.experts > 0 ? "qwen3_moe" : "llama",
                R"(", "num_experts": )", shape_.experts,
                R"(, "num_experts_per_tok": 2, "moe_intermediate_size": )", kIntermediate);
}

std::string TinyModel::window_keys() const {
  if (shape_.window == 0) return "";
  std::string types;
  for (int layer = 0; layer < shape_.layers; ++layer) {
    const bool slides = layer + shape_.full_layers < shape_.layers;
    types += concat(layer > 0 ? ", " : "", '"', slides ? "sliding" : "full", "_attention\"");
  }
  return concat(R"(, "sliding_window": )", shape_.window, R"(, "layer_types": [)", types, "]");
}

void TinyModel::fill_row(const std::string& name, int row, float value) {
  NamedTensor& tensor = tensors.at(name);
  std::fill_n(tensor.values.begin() + row * tensor.shape[1], tensor.shape[1], value);
}

std::string TinyModel::save() const {
  folder_.write(
      "config.json",
      concat("{", family_keys(), window_keys(), R"(, "torch_dtype": "bfloat16", "hidden_size": )",
             kHidden, R"(, "intermediate_size": )", kIntermediate, R"(, "num_attention_heads": )",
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
