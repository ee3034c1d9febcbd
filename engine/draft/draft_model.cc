#include "engine/draft/draft_model.h"

#include "core/for_each.h"
#include "engine/draft/draft_rows.h"

namespace outrider {

DraftModel::DraftModel(const Backend& backend, Sampler& sampler, const DecoderSpec& spec,
                       int max_drafts)
    : device_(backend.device),
      sampler_(sampler),
      decoder_(backend, spec),
      batch_(device_, spec.max_rows),
      last_row_(device_, spec.max_logit_rows),
      last_slot_(device_, spec.max_logit_rows),
      last_position_(device_, spec.max_logit_rows),
      picks_(device_, spec.max_logit_rows),
      rows_per_pass_(backend.ops.padded_rows(spec.max_logit_rows)),
      logits_(device_, DType::kFloat32,
              rows_per_pass_ * (sampler.needs_draft_logits() ? max_drafts : 1),
              decoder_.shard().vocab_width) {}

void DraftModel::prefill(std::span<const Chunk> chunks, const TokenTable& table) {
  decoder_.forward(batch_.append(batch_.uniform(0, 0), chunks, table));
}

DraftLogits DraftModel::propose(const DraftStep& step) {
  const LastRows last{last_row_.data(), last_slot_.data(), last_position_.data()};
  for (int index = 0; index < step.depth; ++index) {
    const Matrix logits = logits_.view().slice(
        sampler_.needs_draft_logits() ? index * rows_per_pass_ : 0, step.sequences);
    for_each(device_, step.sequences, PlaceDraftRows{step, index, batch_.writer(), last});
    decoder_.forward(batch_.uniform(step.sequences, rows_in_draft_pass(index)));
    decoder_.logits(logits, last.row);
    sampler_.draft({.rows = {static_cast<const float*>(logits.data), logits.cols, logits.rows,
                             last.slot, last.position},
                    .index = index,
                    .table = step.table,
                    .stages = step.stages,
                    .picks = picks_.data()});
    for_each(device_, step.sequences, StoreDraft{step, index, picks_.data()});
  }
  return {static_cast<const float*>(logits_.view().data), rows_per_pass_};
}

}  // namespace outrider
