#include "engine/model/blocks/attention.h"

namespace outrider {
namespace {

Weight outputs_from(const Weight& weight, int first) {
  return weight.slice(first, weight.rows - first);
}

}  // namespace

Attention::Attention(const AttentionSpec& spec, const ShardLoader& loader,
                     const std::string& prefix, int inputs)
    : spec_(spec),
      heads_(shard_heads(spec.query_heads, spec.kv_heads, loader.shard.rank, loader.shard.ranks)),
      epsilon_(loader.config.norm_epsilon),
      rope_(loader.config.rope_of(spec)) {
  const std::string name = prefix + "self_attn.";
  qkv_weight_ = loader.source.load_weight(fused_qkv(name, inputs, false));
  output_weight_ = loader.by_inputs(name + "o_proj.weight", spec.query_heads * spec.head_dim,
                                    elements(heads_.query), query_width());
  if (spec.qkv_bias) qkv_bias_ = loader.source.load(fused_qkv(name, inputs, true));
  if (spec.output_bias) {
    output_bias_ =
        loader.partial_sum_bias(whole_vector(name + "o_proj.bias", loader.config.hidden_size));
  }
  if (spec.has_sinks) {
    const TensorSlice own{name + "sinks", {spec.query_heads}, {0, 1}, heads_.query};
    sinks_ = loader.source.load_floats({1, heads_.query.size(), {own}}, {});
  }
  if (spec.qk_norm) {
    q_norm_ = loader.vector(name + "q_norm.weight", spec.head_dim);
    if (!spec.kv_source) k_norm_ = loader.vector(name + "k_norm.weight", spec.head_dim);
  }
  if (!spec.kv_source) return;
  // Some checkpoints have them even so.
  for (const char* unused : {"k_proj.", "v_proj.", "k_norm."}) loader.source.skip(name + unused);
}

WeightSpec Attention::fused_qkv(const std::string& prefix, int inputs, bool bias) const {
  std::vector<TensorSlice> slices;
  int outputs = 0;
  const auto add = [&](char letter, int all, Range own) {
    const std::string name = concat(prefix, letter, "_proj.", bias ? "bias" : "weight");
    slices.push_back(bias ? TensorSlice{name, {all}, {0, 1}, own, 0, outputs}
                          : output_slice(name, all, inputs, own, outputs));
    outputs += own.size();
  };
  const int all_queries = spec_.query_heads * spec_.head_dim;
  if (!spec_.has_gate) add('q', all_queries, elements(heads_.query));
  // The checkpoint has each head's gate right after its query.
  for (int half = 0; spec_.has_gate && half < 2; ++half) {
    for (int head = heads_.query.begin; head < heads_.query.end; ++head) {
      add('q', 2 * all_queries, elements({2 * head + half, 2 * head + half + 1}));
    }
  }
  for (const char letter : {'k', 'v'}) {
    if (spec_.kv_source || (letter == 'v' && spec_.values_are_keys)) break;
    add(letter, spec_.kv_heads * spec_.head_dim, elements(heads_.kv));
  }
  return bias ? WeightSpec{1, outputs, slices} : WeightSpec{outputs, inputs, slices};
}

KvShape Attention::cache_shape() const {
  if (spec_.kv_source) return {};
  return {heads_.kv.size(), spec_.head_dim, qkv_weight_.dtype, spec_.window};
}

void Attention::take_workspace(Workspace& workspace) {
  qkv_ = workspace.matrix(workspace.spec().max_rows, qkv_weight_.rows);
  queries_ = workspace.matrix(workspace.spec().completed_rows(), query_width());
  attended_ = workspace.input_for(output_weight_, workspace.spec().completed_rows());
}

void Attention::prepare(const BlockContext& context) {
  ops_ = &context.ops;
  next_weight_ = context.next_weight;
  if (spec_.uses_rope) rotation_ = context.rotations.of(rope_, spec_.head_dim);
  const ModelSpec& model = context.spec;
  for (const Weight& weight : weights()) {
    ops_->prepare_linear(weight, weight.dtype, model.completed_rows());
  }
  if (model.has_context_passes) {
    ops_->prepare_linear(outputs_from(qkv_weight_, first_key()), qkv_.dtype, model.max_rows);
  }
  ops_->prepare_attention(heads_.query.size(), spec_.head_dim, model.max_positions);
}

void Attention::project(int first_output, const Batch& batch, const Activations& in) {
  Matrix qkv = qkv_.top(batch.rows);
  Matrix queries = queries_.top(batch.rows);
  qkv.cols -= first_output;
  if (first_output > 0) queries.cols = 0;
  Matrix bias = qkv_bias_;
  if (bias.present()) {
    bias = {static_cast<std::byte*>(bias.data) + first_output * size_of(bias.dtype), bias.dtype, 1,
            qkv.cols};
  }
  ops_->linear({in.values, outputs_from(qkv_weight_, first_output), qkv, in.fp8});
  KvLayer written = cache_;
  if (spec_.kv_source) written.heads = 0;
  ops_->rope({.batch = batch,
              .qkv = qkv,
              .bias = bias,
              .q_norm = q_norm_,
              .k_norm = k_norm_,
              .epsilon = epsilon_,
              .rotation = rotation_,
              .queries = queries,
              .kv = written,
              .pairs_halves = rope_.type == RopeConfig::Type::kProportional,
              .norms_values = spec_.value_norm,
              .values_are_keys = spec_.values_are_keys});
}

void Attention::mix(const Batch& batch, const Matrix& partial) {
  const Activations attended = attended_.top(batch.rows);
  Batch seen = batch;
  if (batch.horizon != nullptr && !spec_.causal) seen.position = batch.horizon;
  ops_->attention(
      {.batch = seen,
       .queries = queries_.top(batch.rows),
       .kv = cache_,
       .out = attended.values,
       .scale = spec_.scale,
       .out_fp8 = attended.fp8,
       .gates = spec_.has_gate ? qkv_.top(batch.rows) : Matrix(),
       .gate_column = query_width(),
       .window = spec_.window,
       .window_position = batch.window_position != nullptr ? batch.window_position : batch.position,
       .sinks = static_cast<const float*>(sinks_.data)});
  ops_->linear({.in = attended.values,
                .weight = output_weight_,
                .out = partial,
                .in_fp8 = attended.fp8,
                .bias = output_bias_,
                .next_weight = next_weight_});
}

}  // namespace outrider
