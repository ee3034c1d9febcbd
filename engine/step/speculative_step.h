#pragma once

#include "engine/step/grammar_masks.h"
#include "engine/step/graph_cache.h"
#include "engine/step/prompt_scorer.h"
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

// The prompt rows of a step.
struct PromptChunks {
  std::span<const Chunk> prefills;
  std::span<const ScoredChunk> scored;
  std::span<const StateSave> saves;
};

// Draft, run the target, verify, commit: all on the device. Plain decoding is the same at depth 0.
class SpeculativeStep {
 public:
  SpeculativeStep(const StepParts& parts, const EngineConfig& config);

  // Names the sequences of the next step, and pads them to the shape. Not capturable.
  void set_inputs(const StepPlan& plan, const StepShape& shape);

  // Prompt chunks ride along in the target's pass. Without any, this can be captured.
  void enqueue(const StepShape& shape, StepPart part = StepPart::kWhole,
               const PromptChunks& prompts = {});

  // A whole step in three calls, apart so that they can be timed.
  void open(const StepShape& shape);
  DraftLogits draft(const StepShape& shape);
  void verify(const StepShape& shape, const DraftLogits& draft_logits = {});

  // In device memory, until the next step.
  const Buffer<StepRecord>& records() const { return records_; }
  const Buffer<Logprobs>& logprobs() const { return logprobs_; }
  const PromptScorer& scorer() const { return scorer_; }

  GrammarMasks& masks() { return masks_; }
  const GrammarMasks& masks() const { return masks_; }

 private:
  DraftStep view(const StepShape& shape) const;
  // How many drafts of each sequence get a row, once place_rows() has run.
  const int32_t* verified(const StepShape& shape) const;
  void place_rows(const StepShape& shape);
  // Returns its batch.
  Batch run_target(const StepShape& shape, const PromptChunks& prompts);
  void conclude(const StepShape& shape, const Batch& batch, const DraftLogits& draft_logits,
                const PromptChunks& prompts);
  void judge(const StepShape& shape, const Batch& batch, const DraftLogits& draft_logits);

  StepParts parts_;
  Device& device_;
  int max_draft_len_;
  BatchBuffers batch_;
  Buffer<Decode> decodes_;
  std::vector<Decode> uploaded_decodes_;
  Buffer<int32_t> drafts_;
  Buffer<DraftGrades> grades_;
  Buffer<uint8_t> looked_up_;
  Buffer<DraftChances> chances_;
  Buffer<float> claim_strength_;
  Buffer<uint8_t> claim_granted_;
  Buffer<int32_t> verified_;
  Buffer<int32_t> first_row_;
  Buffer<Verdict> verdicts_;
  Buffer<StepRecord> records_;
  Buffer<Logprobs> logprobs_;
  Matrix logits_;  // until the drafter observes the step
  PromptScorer scorer_;
  GrammarMasks masks_;
  // What one part of a step leaves for a later one.
  DraftLogits draft_logits_;
  Batch target_batch_;
};

}  // namespace outrider
