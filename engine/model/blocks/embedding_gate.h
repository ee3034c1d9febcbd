#pragma once

#include "engine/model/blocks/block.h"
#include "engine/model/shard_loader.h"

namespace outrider {

// One layer's share of per-layer embeddings, as in Gemma 4's E sizes. The token's row of a table,
// mixed with a projection of its ordinary embedding, is gated by the stream and projected back. It
// is too narrow to pay for an all-reduce, so every rank has all of it and writes the whole output.
class EmbeddingGate final : public FeedForward {
 public:
  // `prefix` is the layer's, and `layer` its number.
  EmbeddingGate(const ShardLoader& loader, const std::string& prefix, int layer);

  std::vector<Weight> weights() const override {
    return {gate_weight_, embedding_weight_, output_weight_};
  }
  void take_workspace(Workspace& workspace) override;
  void prepare(const BlockContext& context) override;
  InputForm input_form() const override { return input_form_for(*ops_, gate_weight_); }
  void run(const Batch& batch, const Activations& in, const Matrix& partial) override;

 private:
  Gating gating_;
  float epsilon_;
  Matrix table_;             // [vocab_size, width]
  Matrix norm_;              // [1, width]
  Weight gate_weight_;       // [width, hidden]
  Weight embedding_weight_;  // the same
  Weight output_weight_;     // [hidden, width]

  Ops* ops_ = nullptr;
  Matrix embedded_;
  Matrix gates_;
  Matrix projected_;
  Matrix gated_;
};

}  // namespace outrider
