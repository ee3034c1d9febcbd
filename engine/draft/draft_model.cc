#include "engine/draft/draft_model.h"

#include "core/for_each.h"

namespace outrider {

DraftModel::DraftModel(const DrafterParts& parts, const ModelSpec& spec)
    : device_(parts.backend.device),
      decoder_(parts.backend, spec),
      batch_(device_, spec.max_rows),
      last_row_(device_, parts.config.max_num_seqs),
      picker_(parts, {.head_width = decoder_.shard().vocab_width}) {}

void DraftModel::prefill(std::span<const Chunk> chunks, const TokenTable& table) {
  const Batch none = batch_.uniform(0, 0);
  decoder_.forward(batch_.append(none, chunks, table), none);
}

DraftLogits DraftModel::propose(const DraftStep& step) {
  picker_.begin(step);
  for (int index = 0; index < step.depth; ++index) {
    const PlaceDraftModelRows place{step, index, batch_.writer(), last_row_.data()};
    for_each(device_, step.sequences, place);
    const Batch batch = batch_.uniform(step.sequences, place.room());
    decoder_.forward(batch, batch);
    decoder_.logits(picker_.head_output(step, index), last_row_.data());
    picker_.pick(step, index);
  }
  return picker_.picked_from(step);
}

}  // namespace outrider
