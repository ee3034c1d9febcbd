#pragma once

#include "engine/step/speculative_step.h"

namespace outrider {

// Carries one step's results to the host while the next step runs.
class StepReceipt {
 public:
  StepReceipt(Device& device, const SpeculativeStep& step);

  // Enqueues the copy, right behind the step.
  void request(const StepPlan& plan, const StepShape& shape);

  // Waits for it. Another thread than the device's may call this.
  StepResult collect() const;

 private:
  Device& device_;
  const SpeculativeStep& step_;
  Memory records_;
  Memory logprobs_;
  Memory prompt_logprobs_;
  Memory token_ranks_;
  std::unique_ptr<Event> arrived_;
  uint64_t number_ = 0;
  size_t decodes_ = 0;
  size_t scored_rows_ = 0;
  std::vector<MaskReport> mask_reports_;  // empty for a step without a grammar
  bool has_logprobs_ = false;
};

}  // namespace outrider
