#include "engine/model/decoder_layout.h"

namespace outrider {
namespace {

TensorSlice outputs(const std::string& name, int all, int inputs, Range own, int to_row = 0) {
  return {name, {all, inputs}, own, {0, inputs}, to_row};
}

}  // namespace

Matrix DecoderLayout::vector(const std::string& name, int size) {
  return source_.load({1, size, {{name, {size}, {0, 1}, {0, size}}}});
}

Matrix DecoderLayout::whole(const std::string& name, int rows, int cols) {
  return source_.load({rows, cols, {outputs(name, rows, cols, {0, rows})}});
}

Matrix DecoderLayout::vocabulary(const std::string& name) {
  return source_.load(
      {shard_.vocab_width, hidden_, {outputs(name, config_.vocab_size, hidden_, shard_.vocab)}});
}

LayerWeights DecoderLayout::layer(const std::string& prefix) {
  const Matrix norm = vector(prefix + "input_layernorm.weight", hidden_);
  LayerWeights weights = layer_without_norm(prefix, hidden_);
  weights.attention_norm = norm;
  return weights;
}

LayerWeights DecoderLayout::layer_without_norm(const std::string& prefix, int input_width) {
  const std::string attention = prefix + "self_attn.";
  LayerWeights weights{
      .qkv = qkv(attention, input_width, false),
      .output = by_inputs(attention + "o_proj.weight", config_.query_heads * config_.head_dim,
                          elements(shard_.heads.query), shard_.query_width),
      .mlp_norm = vector(prefix + "post_attention_layernorm.weight", hidden_),
      .gate_up = gate_up(prefix + "mlp."),
      .down = by_inputs(prefix + "mlp.down_proj.weight", config_.intermediate_size,
                        shard_.intermediate, shard_.intermediate_width)};
  if (config_.qkv_bias) weights.qkv_bias = qkv(attention, input_width, true);
  if (config_.qk_norm) {
    weights.q_norm = vector(attention + "q_norm.weight", config_.head_dim);
    weights.k_norm = vector(attention + "k_norm.weight", config_.head_dim);
  }
  return weights;
}

Range DecoderLayout::elements(Range heads) const {
  return {heads.begin * config_.head_dim, heads.end * config_.head_dim};
}

Matrix DecoderLayout::by_inputs(const std::string& name, int all, Range own, int width) {
  return source_.load({hidden_, width, {{name, {hidden_, all}, {0, hidden_}, own}}});
}

Matrix DecoderLayout::qkv(const std::string& prefix, int input_width, bool bias) {
  WeightSpec spec =
      bias ? WeightSpec{1, shard_.qkv_width()} : WeightSpec{shard_.qkv_width(), input_width};
  int offset = 0;
  for (const char letter : {'q', 'k', 'v'}) {
    const int all = (letter == 'q' ? config_.query_heads : config_.kv_heads) * config_.head_dim;
    const Range own = elements(letter == 'q' ? shard_.heads.query : shard_.heads.kv);
    const std::string name = concat(prefix, letter, "_proj.", bias ? "bias" : "weight");
    spec.slices.push_back(bias ? TensorSlice{name, {all}, {0, 1}, own, 0, offset}
                               : outputs(name, all, input_width, own, offset));
    offset += own.size();
  }
  return source_.load(spec);
}

Matrix DecoderLayout::gate_up(const std::string& prefix) {
  const int all = config_.intermediate_size;
  const int width = shard_.intermediate_width;
  return source_.load(
      {2 * width,
       hidden_,
       {outputs(prefix + "gate_proj.weight", all, hidden_, shard_.intermediate),
        outputs(prefix + "up_proj.weight", all, hidden_, shard_.intermediate, width)}});
}

// A tied checkpoint may hold the shared matrix under either name, or under both.
std::string embedding_name(const ModelConfig& config, const WeightSource& source) {
  const std::string usual = "model.embed_tokens.weight";
  const bool only_as_head = config.tied_embeddings && !source.has(usual) && source.has(kHeadName);
  return only_as_head ? kHeadName : usual;
}

}  // namespace outrider
