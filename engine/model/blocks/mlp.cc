#include "engine/model/blocks/mlp.h"

namespace outrider {

Mlp::Mlp(const MlpSpec& spec, const ShardLoader& loader, const std::string& prefix) {
  const int hidden = loader.config.hidden_size;
  const Range own = shard_range(spec.width, loader.shard.rank, loader.shard.ranks, kColumnUnit);
  const int width = padded_width(own, kColumnUnit);
  gate_up_weight_ = loader.source.load(
      {2 * width,
       hidden,
       {output_slice(prefix + "mlp.gate_proj.weight", spec.width, hidden, own),
        output_slice(prefix + "mlp.up_proj.weight", spec.width, hidden, own, width)}});
  down_weight_ = loader.by_inputs(prefix + "mlp.down_proj.weight", spec.width, own, width);
}

void Mlp::take_scratch(Scratch& scratch) {
  gate_up_ = scratch.matrix(scratch.spec().completed_rows(), gate_up_weight_.rows);
  activated_ = scratch.matrix(scratch.spec().completed_rows(), down_weight_.cols);
}

void Mlp::prepare(const BlockContext& context) {
  ops_ = &context.ops;
  for (const Matrix& weight : weights()) {
    ops_->prepare_linear(weight, weight.dtype, context.spec.completed_rows());
  }
}

void Mlp::run(const Batch& batch, const Matrix& in, const Matrix& partial) {
  const Matrix activated = activated_.top(batch.rows);
  ops_->gated_linear({in, gate_up_weight_, gate_up_.top(batch.rows)}, activated);
  ops_->linear({activated, down_weight_, partial});
}

}  // namespace outrider
