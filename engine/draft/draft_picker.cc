#include "engine/draft/draft_picker.h"

#include "core/for_each.h"
#include "sampling/controls.h"

namespace outrider {
namespace {

float* floats_of(const Matrix& matrix) { return static_cast<float*>(matrix.data); }

}  // namespace

DraftPicker::DraftPicker(const DrafterParts& parts, const Shape& shape)
    : device_(parts.backend.device),
      sampler_(parts.sampler),
      all_at_once_(shape.all_at_once),
      token_(device_, parts.config.max_num_seqs),
      slot_(device_, max_draft_rows(parts.config)),
      position_(device_, max_draft_rows(parts.config)),
      picks_(device_, max_draft_rows(parts.config)) {
  const int sequences = parts.config.max_num_seqs;
  const int all_rows = max_draft_rows(parts.config);
  const int kept_rows = sampler_.needs_draft_logits() ? all_rows : sequences;
  const Ops& ops = parts.backend.ops;
  output_ = MatrixBuffer(
      device_, DType::kFloat32,
      all_at_once_ ? ops.padded_rows(all_rows) : kept_rows - sequences + ops.padded_rows(sequences),
      shape.head_width);
  if (shape.head_ids == nullptr && !shape.has_sparse_rows) return;

  const ModelShard& shard = parts.target.shard();
  if (shape.head_ids != nullptr) {
    std::vector<int32_t> columns = *shape.head_ids;
    for (int32_t& column : columns) column -= shard.vocab.begin;
    columns_ = Buffer<int32_t>(device_, columns);
  }
  spread_ = MatrixBuffer(device_, DType::kFloat32, kept_rows, shard.vocab_width);
  const std::vector<float> barred(shard.vocab_width, -INFINITY);
  for (int row = 0; row < kept_rows; ++row) {
    device_.upload(spread_.view().row(row), barred.data(), spread_.view().row_bytes());
  }
}

Batch DraftPicker::rows(const DraftStep& step) const {
  return {step.sequences, token_.data(), slot_.data(), position_.data()};
}

Matrix DraftPicker::head_output(const DraftStep& step, int index, int count) const {
  const bool keeps_all = all_at_once_ || sampler_.needs_draft_logits();
  return output_.view().slice(keeps_all ? index * step.sequences : 0, count * step.sequences);
}

Matrix DraftPicker::sparse_rows(const DraftStep& step, int index) const {
  return spread_.view().slice(kept_row(step, index), step.sequences);
}

int DraftPicker::kept_row(const DraftStep& step, int index) const {
  return sampler_.needs_draft_logits() ? index * step.sequences : 0;
}

void DraftPicker::pick(const DraftStep& step, int index, const Matrix& correction,
                       const Confidence& confidence) {
  const Matrix output = head_output(step, index);
  const bool reduced = spread_.view().present();
  const Matrix logits = reduced ? sparse_rows(step, index) : output;
  if (reduced || correction.present()) {
    const int count = reduced ? static_cast<int>(columns_.size()) : output.cols;
    for_each(device_, step.sequences * count,
             SpreadLogit{floats_of(output), floats_of(correction), output.cols, count,
                         columns_.data(), floats_of(logits), logits.cols});
  }
  pick_from(step, index, logits, confidence);
}

void DraftPicker::pick_from(const DraftStep& step, int index, const Matrix& logits,
                            const Confidence& confidence) {
  sampler_.draft(
      {.rows = {floats_of(logits), logits.cols, logits.rows, slot_.data(), position_.data()},
       .index = index,
       .table = step.table,
       .stages = step.stages,
       .picks = picks_.data()});
  advance(step, index + 1, confidence);
}

bool DraftPicker::can_pick_all(const DraftStep& step) const {
  return all_at_once_ && !spread_.view().present() && !sampler_.needs_draft_logits() &&
         (step.stages & kPenaltyStage) == 0;
}

void DraftPicker::pick_all(const DraftStep& step) {
  const Matrix logits = head_output(step, 0, step.depth);
  for_each(device_, logits.rows, PlaceEveryDraft{step, slot_.data(), position_.data()});
  sampler_.draft(
      {.rows = {floats_of(logits), logits.cols, logits.rows, slot_.data(), position_.data()},
       .table = step.table,
       .stages = step.stages,
       .picks = picks_.data(),
       .indices = step.depth});
  for_each(device_, logits.rows, StoreEveryDraft{{step, picks_.data()}, slot_.data()});
}

void DraftPicker::advance(const DraftStep& step, int index, const Confidence& confidence) {
  for_each(device_, step.sequences,
           AdvanceDraft{{step, picks_.data(), confidence, sampler_.needs_draft_logits()},
                        index,
                        token_.data(),
                        slot_.data(),
                        position_.data()});
}

DraftLogits DraftPicker::picked_from(const DraftStep& step) const {
  return {floats_of(spread_.view().present() ? spread_.view() : output_.view()), step.sequences};
}

}  // namespace outrider
