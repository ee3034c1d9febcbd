#pragma once

#include <string>

#include "bench/sampling/workload.h"

namespace outrider {

// One way from the target's logits to tokens with FlashInfer's kernels.
struct FlashInferPipeline {
  std::string name;
  // Whether it judges the drafts. The others only sample every row. A caller could compare those
  // samples with the drafts, as the coupled rule does, but they are timed without that.
  bool verifies = false;
  std::function<void(uint64_t seed)> enqueue;
};

class FlashInfer {
 public:
  // The drafts' probabilities are worked out here, outside the timed pipelines.
  FlashInfer(Device& device, const StepLogits& logits, float top_p);

  void set_drafts(const std::vector<TokenId>& drafts) { drafts_.upload(drafts); }
  std::vector<FlashInferPipeline> pipelines();

 private:
  void softmax(const float* logits, float* probabilities, int rows);
  void reject(float* probabilities, uint64_t seed);

  Device& device_;
  const StepLogits& logits_;
  float top_p_;
  Buffer<float> probabilities_, renormalized_, draft_probabilities_;
  Buffer<std::byte> workspace_;
  Buffer<TokenId> drafts_, tokens_;
  Buffer<int32_t> counts_;
  Buffer<bool> valid_;
};

}  // namespace outrider
