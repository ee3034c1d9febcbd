#pragma once

#include "engine/model/blocks/block.h"
#include "engine/model/shard_loader.h"

namespace outrider {

// A gated MLP, cut over the ranks by its inner width.
class Mlp final : public FeedForward {
 public:
  Mlp(const MlpSpec& spec, const ShardLoader& loader, const std::string& prefix,
      const char* module = "mlp.");

  std::vector<Weight> weights() const override { return {gate_up_weight_, down_weight_}; }
  void take_workspace(Workspace& workspace) override;
  void prepare(const BlockContext& context) override;
  InputForm input_form() const override { return input_form_for(*ops_, gate_up_weight_); }
  void run(const Batch& batch, const Activations& in, const Matrix& partial) override;

 private:
  Gating gating_;
  Weight gate_up_weight_;  // [2 * width, hidden], where the width is padded with zero weights
  Weight down_weight_;     // [hidden, width]

  Ops* ops_ = nullptr;
  Matrix gate_up_;
  Activations activated_;
};

}  // namespace outrider
