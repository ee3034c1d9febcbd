#pragma once

#include "engine/model/blocks/block.h"
#include "engine/model/shard_loader.h"

namespace outrider {

// A SwiGLU MLP, cut over the ranks by its inner width.
class Mlp final : public FeedForward {
 public:
  Mlp(const MlpSpec& spec, const ShardLoader& loader, const std::string& prefix);

  std::vector<Matrix> weights() const override { return {gate_up_weight_, down_weight_}; }
  void take_scratch(Scratch& scratch) override;
  void prepare(const BlockContext& context) override;
  void run(const Batch& batch, const Matrix& in, const Matrix& partial) override;

 private:
  Matrix gate_up_weight_;  // [2 * width, hidden], where the width is padded with zero weights
  Matrix down_weight_;     // [hidden, width]

  Ops* ops_ = nullptr;
  Matrix gate_up_;
  Matrix activated_;
};

}  // namespace outrider
