#include "engine/model/weights.h"

#include <optional>

namespace outrider {
namespace {

// The names and shapes of Transformers' Llama, Qwen2 and Qwen3, and how each is cut.
class Layout {
 public:
  Layout(const ModelConfig& config, const ModelShard& shard, WeightSource& source)
      : config_(config), shard_(shard), source_(source), hidden_(config.hidden_size) {}

  Matrix vector(const std::string& name, int size) {
    return source_.load({1, size, {{name, {size}, {0, 1}, {0, size}}}});
  }

  Matrix vocabulary(const std::string& name) {
    return source_.load(
        {shard_.vocab_width, hidden_, {outputs(name, config_.vocab_size, shard_.vocab, 0)}});
  }

  LayerWeights layer(const std::string& prefix) {
    const std::string attention = prefix + "self_attn.";
    LayerWeights weights{
        .attention_norm = vector(prefix + "input_layernorm.weight", hidden_),
        .qkv = qkv(attention, false),
        .output = by_inputs(attention + "o_proj.weight", config_.query_heads * config_.head_dim,
                            elements(shard_.heads.query), shard_.query_width),
        .mlp_norm = vector(prefix + "post_attention_layernorm.weight", hidden_),
        .gate_up = gate_up(prefix + "mlp."),
        .down = by_inputs(prefix + "mlp.down_proj.weight", config_.intermediate_size,
                          shard_.intermediate, shard_.intermediate_width)};
    if (config_.qkv_bias) weights.qkv_bias = qkv(attention, true);
    if (config_.qk_norm) {
      weights.q_norm = vector(attention + "q_norm.weight", config_.head_dim);
      weights.k_norm = vector(attention + "k_norm.weight", config_.head_dim);
    }
    return weights;
  }

 private:
  Range elements(Range heads) const {
    return {heads.begin * config_.head_dim, heads.end * config_.head_dim};
  }

  TensorSlice outputs(const std::string& name, int all, Range own, int to_row) const {
    return {name, {all, hidden_}, own, {0, hidden_}, to_row};
  }

  Matrix by_inputs(const std::string& name, int all, Range own, int width) {
    return source_.load({hidden_, width, {{name, {hidden_, all}, {0, hidden_}, own}}});
  }

  Matrix qkv(const std::string& prefix, bool bias) {
    WeightSpec spec =
        bias ? WeightSpec{1, shard_.qkv_width()} : WeightSpec{shard_.qkv_width(), hidden_};
    int offset = 0;
    for (const char letter : {'q', 'k', 'v'}) {
      const int all = (letter == 'q' ? config_.query_heads : config_.kv_heads) * config_.head_dim;
      const Range own = elements(letter == 'q' ? shard_.heads.query : shard_.heads.kv);
      const std::string name = concat(prefix, letter, "_proj.", bias ? "bias" : "weight");
      spec.slices.push_back(bias ? TensorSlice{name, {all}, {0, 1}, own, 0, offset}
                                 : outputs(name, all, own, offset));
      offset += own.size();
    }
    return source_.load(spec);
  }

  Matrix gate_up(const std::string& prefix) {
    const int all = config_.intermediate_size;
    const int width = shard_.intermediate_width;
    return source_.load({2 * width,
                         hidden_,
                         {outputs(prefix + "gate_proj.weight", all, shard_.intermediate, 0),
                          outputs(prefix + "up_proj.weight", all, shard_.intermediate, width)}});
  }

  const ModelConfig& config_;
  const ModelShard& shard_;
  WeightSource& source_;
  int hidden_;
};

}  // namespace

ModelWeights load_weights(const WeightOrigin& origin, const ModelConfig& config,
                          const ModelShard& shard, Device* device) {
  std::optional<Checkpoint> checkpoint;
  if (!origin.random) checkpoint.emplace(origin.folder);
  WeightSource source(checkpoint ? &*checkpoint : nullptr, device, origin.dtype);
  Layout layout(config, shard, source);

  // A tied checkpoint may hold the shared matrix under either name, or under both.
  const std::string embedding = "model.embed_tokens.weight";
  const std::string head = "lm_head.weight";
  ModelWeights weights;
  weights.head_is_embedding =
      config.tied_embeddings && !(source.has(head) && source.has(embedding));
  weights.embedding =
      layout.vocabulary(weights.head_is_embedding && source.has(head) ? head : embedding);
  for (int layer = 0; layer < config.layers; ++layer) {
    weights.layers.push_back(layout.layer(concat("model.layers.", layer, ".")));
  }
  weights.final_norm = layout.vector("model.norm.weight", config.hidden_size);
  weights.head = weights.head_is_embedding ? weights.embedding : layout.vocabulary(head);
  source.require_all_used();

  weights.bytes = source.bytes();
  weights.memory = source.release();
  if (device != nullptr) device->synchronize();
  return weights;
}

}  // namespace outrider
