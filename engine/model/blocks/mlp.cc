#include "engine/model/blocks/mlp.h"

namespace outrider {

Mlp::Mlp(const MlpSpec& spec, const ShardLoader& loader, const std::string& prefix,
         const char* module)
    : gating_(spec.gating) {
  const std::string name = prefix + module;
  const int hidden = loader.config.hidden_size;
  const auto [own, width] = loader.cut_inner(spec.width);
  gate_up_weight_ = loader.source.load_weight(
      {2 * width,
       hidden,
       {output_slice(name + "gate_proj.weight", spec.width, hidden, own),
        output_slice(name + "up_proj.weight", spec.width, hidden, own, width)}});
  down_weight_ = loader.by_inputs(name + "down_proj.weight", spec.width, own, width);
}

void Mlp::take_workspace(Workspace& workspace) {
  gate_up_ = workspace.matrix(workspace.spec().completed_rows(), gate_up_weight_.rows);
  activated_ = workspace.input_for(down_weight_, workspace.spec().completed_rows());
}

void Mlp::prepare(const BlockContext& context) {
  ops_ = &context.ops;
  for (const Weight& weight : weights()) {
    ops_->prepare_linear(weight, weight.dtype, context.spec.completed_rows());
  }
}

void Mlp::run(const Batch& batch, const Activations& in, const Matrix& partial) {
  const Activations activated = activated_.top(batch.rows);
  ops_->gated_linear({.in = in.values,
                      .weight = gate_up_weight_,
                      .out = gate_up_.top(batch.rows),
                      .in_fp8 = in.fp8,
                      .gating = gating_},
                     activated);
  ops_->linear({activated.values, down_weight_, partial, activated.fp8});
}

}  // namespace outrider
