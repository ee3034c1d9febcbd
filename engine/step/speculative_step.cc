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
      logits_(parts.target.logits_workspace()),
      scorer_(device_, parts.target, parts.sampler, logits_),
      masks_(device_, config, parts.target.shard().vocab) {}

void SpeculativeStep::set_inputs(const StepPlan& plan, const StepShape& shape) {
  std::vector<Decode> decodes = plan.decodes;
  decodes.resize(shape.sequences);
  // While sequences only decode these stay the same, and a copy holds the GPU up for microseconds.
  if (decodes != uploaded_decodes_) decodes_.upload(decodes);
  uploaded_decodes_ = std::move(decodes);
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

void SpeculativeStep::enqueue(const StepShape& shape, StepPart part, const PromptChunks& prompts) {
  if (part == StepPart::kWhole || part == StepPart::kDraft) {
    open(shape);
    draft_logits_ = draft(shape);
    place_rows(shape);
    if (shape.constrained) masks_.show_texts(view(shape), verified(shape), first_row_.data());
  }
  if (part == StepPart::kWhole || part == StepPart::kTarget) {
    target_batch_ = run_target(shape, prompts);
  }
  if (part == StepPart::kWhole || part == StepPart::kVerify) {
    conclude(shape, target_batch_, draft_logits_, prompts);
  }
}

void SpeculativeStep::open(const StepShape& shape) {
  for_each(device_, shape.sequences,
           OpenStep{view(shape), parts_.tables.max_length(), max_draft_len_});
}

DraftLogits SpeculativeStep::draft(const StepShape& shape) {
  if (shape.depth == 0) return {};
  if (shape.constrained) masks_.draft_forced_text(view(shape));
  return parts_.drafter->propose(view(shape));
}

void SpeculativeStep::verify(const StepShape& shape, const DraftLogits& draft_logits) {
  place_rows(shape);
  conclude(shape, run_target(shape, {}), draft_logits, {});
}

const int32_t* SpeculativeStep::verified(const StepShape& shape) const {
  return shape.rows == shape.all_rows() ? drafts_.data() : verified_.data();
}

void SpeculativeStep::place_rows(const StepShape& shape) {
  if (shape.rows < shape.all_rows()) {
    const Claims claims{view(shape), claim_strength_.data(), claim_granted_.data()};
    for_each(device_, shape.sequences, StateClaims{claims, chances_.data()});
    for_each(device_, claims.count(), GrantClaim{claims, shape.rows});
    for_each(device_, shape.sequences, CountGrants{claims, verified_.data()});
  }
  for_each(device_, shape.sequences,
           PlaceTargetRows{view(shape), verified(shape), shape.rows, batch_.writer(),
                           first_row_.data()});
}

Batch SpeculativeStep::run_target(const StepShape& shape, const PromptChunks& prompts) {
  Batch decoding = batch_.uniform(shape.sequences, shape.depth + 1);
  decoding.rows = shape.rows;
  const Batch batch = batch_.append(decoding, prompts.prefills, parts_.tables.tokens());
  parts_.target.open_states(decoding, prompts.prefills, prompts.saves);
  const Drafter* drafter = parts_.drafter;
  parts_.target.forward(batch, count_rows(prompts.scored) > 0 ? batch : decoding,
                        drafter != nullptr ? drafter->taps() : std::span<const Tap>());
  if (shape.sequences > 0) parts_.target.logits(logits_.top(shape.rows));
  return batch;
}

void SpeculativeStep::conclude(const StepShape& shape, const Batch& batch,
                               const DraftLogits& draft_logits, const PromptChunks& prompts) {
  const TokenTable table = parts_.tables.tokens();
  if (shape.sequences > 0) judge(shape, batch, draft_logits);
  if (count_rows(prompts.scored) > 0) scorer_.score(batch, shape.rows, prompts.scored, table);
  if (parts_.drafter != nullptr) parts_.drafter->observe(batch, table);
}

void SpeculativeStep::judge(const StepShape& shape, const Batch& batch,
                            const DraftLogits& draft_logits) {
  const DraftStep step = view(shape);
  const Matrix logits = logits_.top(shape.rows);
  parts_.sampler.verify({.rows = {static_cast<const float*>(logits.data), logits.cols, logits.rows,
                                  batch.slot, batch.position},
                         .sequences = step.sequences,
                         .first_row = first_row_.data(),
                         .drafts = verified(shape),
                         .table = step.table,
                         .draft_logits = draft_logits.values,
                         .draft_rows = draft_logits.rows,
                         .unsampled = step.looked_up,
                         .stages = step.stages,
                         .verdicts = verdicts_.data(),
                         .logprobs = logprobs_.data(),
                         .masks = shape.constrained ? masks_.masks(shape.rows) : TokenMasks{}});
  for_each(device_, step.sequences,
           CommitStep{step, verified(shape), verdicts_.data(), first_row_.data(),
                      parts_.tables.max_length(), records_.data()});
  if (shape.constrained) {
    masks_.keep_forced_text(step, shape.rows, verified(shape), first_row_.data(), verdicts_.data());
  }
}

}  // namespace outrider
