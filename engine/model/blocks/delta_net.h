#pragma once

#include "engine/model/blocks/block.h"
#include "engine/model/shard_loader.h"

namespace outrider {

// Gated DeltaNet, cut over the ranks by head as attention is: key heads take the place of KV heads.
class DeltaNet final : public Mixer {
 public:
  DeltaNet(const DeltaNetSpec& spec, const ShardLoader& loader, const std::string& prefix);

  std::vector<Weight> weights() const override {
    return {projection_weight_, gates_weight_, output_weight_};
  }
  void take_workspace(Workspace& workspace) override;
  void prepare(const BlockContext& context) override;
  InputForm input_form() const override {
    return ops_->quantizes_inputs(projection_weight_) ? InputForm::kBoth : InputForm::kPlain;
  }

  DeltaHeads state_heads() const override { return args_.state.heads; }
  void attach_state(const StateLayer& state, const StateRuns& runs) override;
  void store(const Batch& batch, const Activations& in) override;
  void store_context(const Batch& batch, const Activations& in) override { store(batch, in); }
  void mix(const Batch& batch, const Matrix& partial) override;

 private:
  Weight projection_weight_;  // [queries, keys, values and z; hidden]
  Weight gates_weight_;       // [gate_cols(), hidden]
  Weight output_weight_;      // [hidden, value_cols()]

  Ops* ops_ = nullptr;
  const StateRuns* runs_ = nullptr;
  DeltaNetArgs args_;  // for the most rows
};

}  // namespace outrider
