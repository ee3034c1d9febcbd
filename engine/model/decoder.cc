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
  stack_.stream().embed(batch, weights_.embedding);
  stack_.forward({.batch = batch, .wanted = leading, .taps = taps});
}

Matrix Decoder::logits_workspace() const {
  ensure(spec_.holds_logits, "the model has no room for logits");
  return Workspace(spec_, &ops_, stack_.scratch().data())
      .matrix(spec_.max_logit_rows, shard_.vocab_width, DType::kFloat32);
}

void Decoder::logits(const Matrix& out, const int32_t* select) {
  stack_.stream().peek({.weight = weights_.final_norm,
                        .epsilon = spec_.config.norm_epsilon,
                        .out = final_.top(out.rows),
                        .select = select,
                        .norm_scale = spec_.config.logit_scale},
                       leading_rows_);
  ops_.linear({final_.top(out.rows), weights_.head, out});
}

}  // namespace outrider
