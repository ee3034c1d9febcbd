#include "engine/step/speculative_step.h"

#include "core/for_each.h"

namespace outrider {

SpeculativeStep::SpeculativeStep(const StepParts& parts, const EngineConfig& config)
    : parts_(parts),
      max_draft_len_(config.max_draft_len),
      batch_(parts.backend.device, parts.target.spec().max_rows),
      decodes_(parts.backend.device, config.max_num_seqs),
      slot_(parts.backend.device, config.max_num_seqs),
      drafts_(parts.backend.device, config.max_num_seqs),
      first_row_(parts.backend.device, config.max_num_seqs),
      verdicts_(parts.backend.device, config.max_num_seqs),
      records_(parts.backend.device, config.max_num_seqs),
      logprobs_(parts.backend.device, parts.target.spec().max_logit_rows),
      logits_(parts.backend.device, DType::kFloat32,
              parts.backend.ops.padded_rows(parts.target.spec().max_logit_rows),
              parts.target.shard().vocab_width) {}

void SpeculativeStep::set_decodes(std::vector<Decode> decodes, int sequences) {
  decodes.resize(sequences);
  decodes_.upload(decodes);
}

void SpeculativeStep::enqueue(const StepShape& shape, std::span<const Chunk> prefills) {
  Device& device = parts_.backend.device;
  const SequenceTables& tables = parts_.tables;
  const DraftStep step{.sequences = shape.sequences,
                       .depth = shape.depth,
                       .stages = shape.stages,
                       .slot = slot_.data(),
                       .drafts = drafts_.data(),
                       .table = tables.tokens()};
  for_each(device, step.sequences,
           OpenStep{decodes_.data(), step.table.length, tables.max_length(), max_draft_len_,
                    slot_.data(), drafts_.data()});
  const DraftLogits draft_logits = step.depth > 0 ? parts_.drafter->propose(step) : DraftLogits{};

  for_each(device, step.sequences, PlaceTargetRows{step, batch_.writer(), first_row_.data()});
  const Batch decoding = batch_.uniform(step.sequences, step.depth + 1);
  parts_.target.forward(batch_.append(decoding, prefills, step.table));
  if (step.sequences == 0) return;

  verify(step, decoding, draft_logits);
  for_each(
      device, step.sequences,
      CommitStep{step, verdicts_.data(), first_row_.data(), tables.max_length(), records_.data()});
}

void SpeculativeStep::verify(const DraftStep& step, const Batch& batch,
                             const DraftLogits& draft_logits) {
  const Matrix logits = logits_.top(batch.rows);
  parts_.target.logits(logits);
  parts_.sampler.verify({.rows = {static_cast<const float*>(logits.data), logits.cols, logits.rows,
                                  batch.slot, batch.position},
                         .sequences = step.sequences,
                         .first_row = first_row_.data(),
                         .drafts = step.drafts,
                         .table = step.table,
                         .draft_logits = draft_logits.values,
                         .draft_rows = draft_logits.rows,
                         .stages = step.stages,
                         .verdicts = verdicts_.data(),
                         .logprobs = logprobs_.data()});
}

}  // namespace outrider
