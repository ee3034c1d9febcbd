#include "engine/model/blocks/embedding_gate.h"

#include <cmath>

#include "engine/model/stream.h"

namespace outrider {

// The checkpoint has one table and one projection for all layers, side by side.
EmbeddingGate::EmbeddingGate(const ShardLoader& loader, const std::string& prefix, int layer)
    : gating_(std::get<MlpSpec>(loader.config.layers[layer].feed_forward).gating),
      epsilon_(loader.config.norm_epsilon) {
  const ModelConfig& config = loader.config;
  WeightSource& source = loader.source;
  const std::string model = decoder_prefix(source);
  const int hidden = config.hidden_size;
  const int width = config.layer_embedding_width;
  const int all_layers = config.layer_count() * width;
  const Range own{layer * width, (layer + 1) * width};
  table_ = source.load({config.vocab_size,
                        width,
                        {{model + "embed_tokens_per_layer.weight",
                          {config.layer_embedding_rows, all_layers},
                          {0, config.vocab_size},
                          own}}});
  norm_ = loader.vector(model + "per_layer_projection_norm.weight", width);
  embedding_weight_ = source.load_weight(
      {width,
       hidden,
       {output_slice(model + "per_layer_model_projection.weight", all_layers, hidden, own)}});
  gate_weight_ =
      source.load_weight(whole_matrix(prefix + "per_layer_input_gate.weight", width, hidden));
  output_weight_ =
      source.load_weight(whole_matrix(prefix + "per_layer_projection.weight", hidden, width));
}

void EmbeddingGate::take_workspace(Workspace& workspace) {
  for (Matrix* matrix : {&gates_, &projected_, &gated_}) {
    *matrix = workspace.matrix(workspace.spec().completed_rows(), table_.cols);
  }
}

void EmbeddingGate::prepare(const BlockContext& context) {
  ops_ = &context.ops;
  embedded_ = context.embedded;
  for (const Weight& weight : weights()) {
    ops_->prepare_linear(weight, weight.dtype, context.spec.completed_rows());
  }
}

// Transformers projects the scaled embedding and divides by that scale again.
void EmbeddingGate::run(const Batch& batch, const Activations& in, const Matrix& partial) {
  const int rows = batch.rows;
  ops_->linear_pair({in.values, gate_weight_, gates_.top(rows), in.fp8},
                    {embedded_.top(rows), embedding_weight_, projected_.top(rows)});
  ops_->embedding_gate(
      {.batch = batch,
       .gates = gates_.top(rows),
       .projected = projected_.top(rows),
       .norm = norm_,
       .epsilon = epsilon_,
       .table = table_,
       .table_scale = rounded_to(table_.dtype, std::sqrt(static_cast<float>(table_.cols))),
       .gating = gating_,
       .out = gated_.top(rows)});
  ops_->linear({gated_.top(rows), output_weight_, partial});
}

}  // namespace outrider
