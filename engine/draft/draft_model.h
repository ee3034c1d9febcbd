#pragma once

#include "engine/draft/draft_picker.h"
#include "engine/model/batch_buffers.h"
#include "engine/schedule/drafter_traits.h"

namespace outrider {

// A sequence's rows in the pass for draft `index`.
struct PlaceDraftModelRows {
  DraftStep step;
  int index;
  BatchWriter batch;
  int32_t* last_row;  // whose logits are wanted; -1 for none

  OUTRIDER_PORTABLE int room() const { return index == 0 ? kFirstPassRows : 1; }

  OUTRIDER_PORTABLE void operator()(int sequence) const {
    Chunk chunk;
    if (index < step.drafts[sequence]) {
      const int end = step.length(sequence) + index;
      chunk = {step.slot(sequence), {end < room() ? 0 : end - room(), end}};
    }
    const int first = sequence * room();
    batch.place(sequence, {first, first + room()}, chunk, step.table);
    last_row[sequence] = chunk.slot == kNoSlot ? -1 : first + chunk.positions.size() - 1;
  }
};

// Drafts with a smaller model that has the target's tokenizer, one token for each pass.
class DraftModel final : public Drafter {
 public:
  DraftModel(const DrafterParts& parts, const ModelSpec& spec);

  size_t kv_bytes_per_token() const override { return decoder_.kv_bytes_per_token(); }
  void allocate_kv(int pages, PageTable table) override { decoder_.allocate_kv(pages, table); }
  void prefill(std::span<const Chunk> chunks, const TokenTable& table) override;
  DraftLogits propose(const DraftStep& step) override;

 private:
  Device& device_;
  Decoder decoder_;
  BatchBuffers batch_;
  Buffer<int32_t> last_row_;
  DraftPicker picker_;
};

}  // namespace outrider
