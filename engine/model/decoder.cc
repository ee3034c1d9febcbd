#include "engine/model/decoder.h"

namespace outrider {

Decoder::Decoder(const Backend& backend, const ModelSpec& spec)
    : ops_(backend.ops),
      spec_(spec),
      shard_(spec.shard(backend.communicator)),
      weights_(load_weights(spec.origin, spec.config, shard_, &backend.device)),
      stack_(backend, spec, weights_.layers),
      final_(stack_.make_activations(spec.max_logit_rows, spec.config.hidden_size)) {
  ops_.prepare_linear(weights_.head, DType::kFloat32, spec.max_logit_rows);
}

void Decoder::forward(const Batch& batch, const Batch& leading, std::span<const Tap> taps) {
  leading_rows_ = leading.rows;
  const bool taps_the_end = !taps.empty() && taps.back().layers == stack_.size();
  stack_.embed(batch, weights_.embedding);
  for (int layer = 0; layer < stack_.size(); ++layer) {
    serve(taps, layer, batch.rows);
    const Matrix& norm = weights_.layers[layer].attention_norm;
    stack_.project(layer, batch, stack_.add_norm(norm, batch.rows, layer == 0));
    const Batch& completed = layer + 1 < stack_.size() || taps_the_end ? batch : leading;
    if (completed.rows > 0) stack_.complete(layer, completed);
  }
  serve(taps, stack_.size(), batch.rows);
}

void Decoder::serve(std::span<const Tap> taps, int layers, int rows) const {
  for (const Tap& tap : taps) {
    if (tap.layers != layers) continue;
    stack_.peek({.starts_stream = layers == 0,
                 .weight = tap.norm,
                 .epsilon = tap.epsilon,
                 .out = tap.out.top(rows),
                 .out_column = tap.out_column},
                rows);
  }
}

void Decoder::logits(const Matrix& out, const int32_t* select) {
  stack_.peek({.weight = weights_.final_norm,
               .epsilon = spec_.config.norm_epsilon,
               .out = final_.top(out.rows),
               .select = select},
              leading_rows_);
  ops_.linear({final_.top(out.rows), weights_.head, out});
}

}  // namespace outrider
