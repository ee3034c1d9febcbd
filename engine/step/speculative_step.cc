#include "engine/step/speculative_step.h"

#include "core/for_each.h"
#include "engine/step/row_budget.h"

namespace outrider {

SpeculativeStep::SpeculativeStep(const StepParts& parts, const EngineConfig& config)
    : parts_(parts),
      device_(parts.backend.device),
      max_draft_len_(config.max_draft_len),
      batch_(device_, parts.target.spec().max_rows),
      decodes_(device_, config.max_num_seqs),
      drafts_(device_, config.max_num_seqs),
      grades_(device_, config.max_num_seqs),
      looked_up_(device_, config.max_num_seqs),
      chances_(device_, 1),
      claim_strength_(device_, parts.target.spec().max_logit_rows),
      claim_granted_(device_, parts.target.spec().max_logit_rows),
      verified_(device_, config.max_num_seqs),
      first_row_(device_, config.max_num_seqs),
      verdicts_(device_, config.max_num_seqs),
      records_(device_, config.max_num_seqs),
      logprobs_(device_, parts.target.spec().max_logit_rows),
      logits_(device_, DType::kFloat32,
              parts.backend.ops.padded_rows(parts.target.spec().max_logit_rows),
              parts.target.shard().vocab_width),
      scorer_(device_, parts.target, parts.sampler, logits_.view()) {}

void SpeculativeStep::set_inputs(const StepPlan& plan, const StepShape& shape) {
  std::vector<Decode> decodes = plan.decodes;
  decodes.resize(shape.sequences);
  decodes_.upload(decodes);
  if (shape.rows < shape.all_rows()) chances_.upload({&plan.chances, 1});
}

DraftStep SpeculativeStep::view(const StepShape& shape) const {
  return {.sequences = shape.sequences,
          .depth = shape.depth,
          .stages = shape.stages,
          .decodes = decodes_.data(),
          .drafts = drafts_.data(),
          .grades = grades_.data(),
          .looked_up = looked_up_.data(),
          .table = parts_.tables.tokens()};
}

void SpeculativeStep::enqueue(const StepShape& shape, const PromptChunks& prompts) {
  open(shape);
  verify(shape, draft(shape), prompts);
}

void SpeculativeStep::open(const StepShape& shape) {
  for_each(device_, shape.sequences,
           OpenStep{view(shape), parts_.tables.max_length(), max_draft_len_});
}

DraftLogits SpeculativeStep::draft(const StepShape& shape) {
  return shape.depth > 0 ? parts_.drafter->propose(view(shape)) : DraftLogits{};
}

const int32_t* SpeculativeStep::share_out_rows(const StepShape& shape) {
  if (shape.rows == shape.all_rows()) return drafts_.data();
  const Claims claims{view(shape), claim_strength_.data(), claim_granted_.data()};
  for_each(device_, shape.sequences, StateClaims{claims, chances_.data()});
  for_each(device_, claims.count(), GrantClaim{claims, shape.rows});
  for_each(device_, shape.sequences, CountGrants{claims, verified_.data()});
  return verified_.data();
}

void SpeculativeStep::verify(const StepShape& shape, const DraftLogits& draft_logits,
                             const PromptChunks& prompts) {
  const DraftStep step = view(shape);
  const int32_t* verified = share_out_rows(shape);
  for_each(device_, step.sequences,
           PlaceTargetRows{step, verified, shape.rows, batch_.writer(), first_row_.data()});
  Batch decoding = batch_.uniform(step.sequences, step.depth + 1);
  decoding.rows = shape.rows;
  const Batch batch = batch_.append(decoding, prompts.prefills, step.table);

  Drafter* drafter = parts_.drafter;
  const bool scores = count_rows(prompts.scored) > 0;
  parts_.target.forward(batch, scores ? batch : decoding,
                        drafter != nullptr ? drafter->taps() : std::span<const Tap>());
  if (step.sequences > 0) judge(step, verified, decoding, draft_logits);
  if (scores) scorer_.score(batch, decoding.rows, prompts.scored, step.table);
  if (drafter != nullptr) drafter->observe(batch, step.table);
}

void SpeculativeStep::judge(const DraftStep& step, const int32_t* verified, const Batch& batch,
                            const DraftLogits& draft_logits) {
  const Matrix logits = logits_.top(batch.rows);
  parts_.target.logits(logits);
  parts_.sampler.verify({.rows = {static_cast<const float*>(logits.data), logits.cols, logits.rows,
                                  batch.slot, batch.position},
                         .sequences = step.sequences,
                         .first_row = first_row_.data(),
                         .drafts = verified,
                         .table = step.table,
                         .draft_logits = draft_logits.values,
                         .draft_rows = draft_logits.rows,
                         .unsampled = step.looked_up,
                         .stages = step.stages,
                         .verdicts = verdicts_.data(),
                         .logprobs = logprobs_.data()});
  for_each(device_, step.sequences,
           CommitStep{step, verified, verdicts_.data(), first_row_.data(),
                      parts_.tables.max_length(), records_.data()});
}

}  // namespace outrider
