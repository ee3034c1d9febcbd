#include "engine/model/blocks/experts.h"

namespace outrider {

Experts::Experts(const ExpertsSpec& spec, const ShardLoader& loader, const std::string& prefix)
    : renormalizes_(spec.renormalizes),
      gating_(spec.gating),
      weights_(load_expert_weights(spec, loader, prefix)),
      routing_{.experts = weights_.down.experts,
               .top_k = spec.top_k + int{weights_.last_is_shared}} {
  if (spec.shared_width > 0 && !weights_.last_is_shared) {
    shared_.emplace(MlpSpec{spec.shared_width, spec.gating}, loader, prefix, kSharedExpertModule);
  }
}

std::vector<Weight> Experts::weights() const {
  std::vector<Weight> all = shared_ ? shared_->weights() : std::vector<Weight>();
  all.insert(all.end(), {weights_.router, weights_.gate_up, weights_.down});
  return all;
}

void Experts::take_workspace(Workspace& workspace) {
  routing_.rows = workspace.spec().completed_rows();
  routing_.choices = workspace.array<int32_t>(routing_.pairs());
  routing_.shares = workspace.array<float>(routing_.pairs());
  routing_.places = workspace.array<int32_t>(routing_.pairs());
  routing_.tiles = workspace.array<RowTile>(routing_.max_tiles());
  scores_ = workspace.matrix(routing_.rows, weights_.router.rows, DType::kFloat32);
  sorted_ = workspace.input_for(weights_.gate_up, routing_.sorted_rows());
  gate_up_ = workspace.matrix(routing_.sorted_rows(), weights_.gate_up.outputs());
  activated_ = workspace.input_for(weights_.down, routing_.sorted_rows());
  if (!shared_) return;
  shared_->take_workspace(workspace);
  shared_result_ = workspace.matrix(routing_.rows, weights_.router.cols);
}

void Experts::prepare(const BlockContext& context) {
  ops_ = &context.ops;
  tile_count_ = Buffer<int32_t>(context.device, 1);
  routing_.tile_count = tile_count_.data();
  ops_->prepare_linear(weights_.router, DType::kFloat32, routing_.rows);
  for (const Weight& weight : {weights_.gate_up, weights_.down}) {
    ops_->prepare_linear(weight, weight.dtype, routing_.sorted_rows());
  }
  if (shared_) shared_->prepare(context);
}

void Experts::run_routed(const Batch& batch, const Matrix& router_in, const Matrix& in,
                         const Matrix& partial) {
  Routing routing = routing_;
  routing.rows = batch.rows;
  const Matrix scores = scores_.top(batch.rows);
  const Activations sorted = sorted_.top(routing.sorted_rows());
  const Activations activated = activated_.top(routing.sorted_rows());
  const Matrix shared = shared_result_.top(batch.rows);
  if (shared_) shared_->run(batch, {in}, shared);
  ops_->linear(
      {.in = router_in, .weight = weights_.router, .out = scores, .bias = weights_.router_bias});
  ops_->route({batch, scores, renormalizes_, in, routing, sorted, weights_.gate_up,
               weights_.last_is_shared, static_cast<const float*>(weights_.scales.data)});
  ops_->gated_linear({.in = sorted.values,
                      .weight = weights_.gate_up,
                      .out = gate_up_.top(routing.sorted_rows()),
                      .in_fp8 = sorted.fp8,
                      .routing = routing,
                      .bias = weights_.gate_up_bias,
                      .gating = gating_},
                     activated);
  ops_->linear({.in = activated.values,
                .weight = weights_.down,
                .out = sorted.values,
                .in_fp8 = activated.fp8,
                .routing = routing,
                .routed_before = true,
                .bias = weights_.down_bias});
  ops_->combine({routing, sorted.values, partial, shared, scores});
}

}  // namespace outrider
