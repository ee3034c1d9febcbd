#pragma once

#include "engine/step/graph_cache.h"
#include "engine/step/sequence_tables.h"
#include "engine/step/step_rows.h"

namespace outrider {

struct StepParts {
  Backend backend;
  Decoder& target;
  Drafter* drafter;  // null without speculation
  Sampler& sampler;
  SequenceTables& tables;
};

// Draft, run the target, verify, commit: all on the device. Plain decoding is the same at depth 0.
class SpeculativeStep {
 public:
  SpeculativeStep(const StepParts& parts, const EngineConfig& config);

  // Names the sequences of the next step, and pads them to `sequences`. Not capturable.
  void set_decodes(std::vector<Decode> decodes, int sequences);

  // Prompt chunks ride along in the target's pass. Without any, this can be captured.
  void enqueue(const StepShape& shape, std::span<const Chunk> prefills = {});

  // In device memory, until the next step.
  const Buffer<StepRecord>& records() const { return records_; }
  const Buffer<Logprobs>& logprobs() const { return logprobs_; }
  const Matrix& logits() const { return logits_.view(); }

 private:
  void verify(const DraftStep& step, const Batch& batch, const DraftLogits& draft_logits);

  StepParts parts_;
  int max_draft_len_;
  BatchBuffers batch_;
  Buffer<Decode> decodes_;
  Buffer<int32_t> slot_;
  Buffer<int32_t> drafts_;
  Buffer<int32_t> first_row_;
  Buffer<Verdict> verdicts_;
  Buffer<StepRecord> records_;
  Buffer<Logprobs> logprobs_;
  MatrixBuffer logits_;
};

}  // namespace outrider
