#pragma once

#include <functional>

#include "engine/model/blocks/experts.h"
#include "engine/model/stream.h"

namespace outrider {

// Experts beside a layer's MLP, as in Gemma 4 26B-A4B. The router and the experts each norm the
// stream for themselves, and the branch becomes norm(the MLP's output) + norm(the experts'). A norm
// needs the sum over all ranks, so unlike the other blocks this one drives the Stream.
class ParallelExperts final : public Block {
 public:
  ParallelExperts(const ExpertsSpec& spec, const ShardLoader& loader, const std::string& prefix,
                  Block& mlp);

  std::vector<Weight> weights() const override { return experts_.weights(); }
  int experts_per_row() const override { return experts_.experts_per_row(); }
  void take_workspace(Workspace& workspace) override;
  void prepare(const BlockContext& context) override;
  InputForm input_form() const override { return InputForm::kPlain; }

  // `run_mlp` joins the stream, and leaves the MLP's reduced output in the branch.
  void run(const Batch& batch, Stream& stream, const std::function<void()>& run_mlp);

 private:
  Block& mlp_;
  Experts experts_;
  float epsilon_;
  Matrix router_norm_;  // these four are [1, hidden]
  Matrix input_norm_;
  Matrix mlp_post_norm_;
  Matrix experts_post_norm_;

  Ops* ops_ = nullptr;
  Matrix router_in_;
  Matrix experts_in_;
  Matrix mlp_out_;  // float32
};

}  // namespace outrider
