#include "engine/model/blocks/parallel_experts.h"

#include <cmath>

namespace outrider {

ParallelExperts::ParallelExperts(const ExpertsSpec& spec, const ShardLoader& loader,
                                 const std::string& prefix, Block& mlp)
    : mlp_(mlp), experts_(spec, loader, prefix), epsilon_(loader.config.norm_epsilon) {
  const int hidden = loader.config.hidden_size;
  router_norm_ = loader.vector(prefix + "router.scale", hidden);
  input_norm_ = loader.vector(prefix + "pre_feedforward_layernorm_2.weight", hidden);
  mlp_post_norm_ = loader.vector(prefix + "post_feedforward_layernorm_1.weight", hidden);
  experts_post_norm_ = loader.vector(prefix + "post_feedforward_layernorm_2.weight", hidden);
}

// The inputs have to outlast the MLP's run, so they lie behind its activations.
void ParallelExperts::take_workspace(Workspace& workspace) {
  mlp_.take_workspace(workspace);
  const int rows = workspace.spec().completed_rows();
  router_in_ = workspace.matrix(rows, input_norm_.cols);
  experts_in_ = workspace.matrix(rows, input_norm_.cols);
  mlp_out_ = workspace.matrix(rows, input_norm_.cols, DType::kFloat32);
  experts_.take_workspace(workspace);
}

void ParallelExperts::prepare(const BlockContext& context) {
  ops_ = &context.ops;
  experts_.prepare(context);
}

void ParallelExperts::run(const Batch& batch, Stream& stream,
                          const std::function<void()>& run_mlp) {
  const int rows = batch.rows;
  const Matrix branch = stream.branch(rows);
  stream.peek({.weight = router_norm_,
               .epsilon = epsilon_,
               .out = router_in_.top(rows),
               .norm_scale = 1 / std::sqrt(static_cast<float>(branch.cols))},
              rows);
  stream.peek({.weight = input_norm_, .epsilon = epsilon_, .out = experts_in_.top(rows)}, rows);
  run_mlp();
  AddNormArgs sum{.branch = branch,
                  .residual = mlp_out_.top(rows),
                  .starts_stream = true,
                  .out = branch,
                  .post_norm = {mlp_post_norm_, epsilon_}};
  ops_->add_norm(sum);

  experts_.run_routed(batch, router_in_.top(rows), experts_in_.top(rows), branch);
  stream.reduce(rows);
  sum.starts_stream = false;
  sum.post_norm.weight = experts_post_norm_;
  ops_->add_norm(sum);
}

}  // namespace outrider
