#pragma once

#include "engine/step/worker.h"

namespace outrider {

// Times whole steps of one rank under the real scheduler: plan, upload, graph, sampling, read-back.
class StepTimer {
 public:
  // If the config names no drafter, drafts cost nothing, and a step with drafts times the target
  // and the verification alone.
  StepTimer(Device& device, Communicator& communicator, const EngineConfig& config);

  // The median step while the sequences' contexts pass `context`.
  double decode_ms(int sequences, int context, int drafts = 0);
  // From a prompt to its first token, as the median of these runs.
  double prefill_ms(int tokens, int runs = 7);

  const Decoder& target() const { return *target_; }

 private:
  EngineConfig config_;
  const Decoder* target_ = nullptr;
  Worker worker_;
};

}  // namespace outrider
