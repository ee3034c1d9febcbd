#pragma once

#include "engine/model/blocks/expert_weights.h"
#include "engine/model/blocks/mlp.h"

namespace outrider {

// A mixture of experts. Every rank has the router and a part of each expert's inner width, so all
// ranks route alike and their partial sums add up as an MLP's do. A shared expert is the last of
// them, unless it is stored in another format: then it runs apart, as an MLP.
class Experts final : public FeedForward {
 public:
  Experts(const ExpertsSpec& spec, const ShardLoader& loader, const std::string& prefix);

  std::vector<Weight> weights() const override;
  int experts_per_row() const override { return routing_.top_k; }
  void take_workspace(Workspace& workspace) override;
  void prepare(const BlockContext& context) override;
  InputForm input_form() const override { return InputForm::kPlain; }  // for the router
  void run(const Batch& batch, const Activations& in, const Matrix& partial) override {
    run_routed(batch, in.values, in.values, partial);
  }
  // For a router with an input of its own.
  void run_routed(const Batch& batch, const Matrix& router_in, const Matrix& in,
                  const Matrix& partial);

  // How many row tiles its last pass had: with few rows, one for each expert that was woken. It
  // waits for the device.
  int last_tile_count() const { return tile_count_.download().front(); }

 private:
  bool renormalizes_;
  Gating gating_;
  ExpertWeights weights_;
  std::optional<Mlp> shared_;  // if it runs apart

  Ops* ops_ = nullptr;
  Routing routing_;  // for the most rows
  Buffer<int32_t> tile_count_;
  Matrix scores_;
  Activations sorted_;  // the experts' inputs, and then their results
  Matrix gate_up_;
  Activations activated_;
  Matrix shared_result_;
};

}  // namespace outrider
