#pragma once

#include "engine/draft/head_drafter.h"

namespace outrider {

// A sequence's row in the pass for draft `index`: the newest token, at the anchor's position.
struct PlaceAssistantRow {
  DraftStep step;
  int index;
  const int32_t* newest_row;
  BatchWriter batch;
  int32_t* feature_row;
  int32_t* context_end;  // the last position before the anchor

  OUTRIDER_PORTABLE void operator()(int sequence) const {
    const bool drafts = index < step.drafts[sequence];
    const int anchor = drafts ? step.length(sequence) - 1 : 0;
    const Chunk chunk = drafts ? Chunk{step.slot(sequence), {anchor, anchor + 1}} : Chunk();
    batch.place(sequence, {sequence, sequence + 1}, chunk, step.table);
    context_end[sequence] = drafts ? anchor - 1 : 0;
    feature_row[sequence] = drafts ? newest_row[chunk.slot] : -1;
    if (drafts) batch.token[sequence] = step.tokens(sequence)[anchor + index];
  }
};

// Gemma 4's assistant. Its layers attend to the target's keys and values before the anchor, so it
// has no KV and no prefill. A pass starts from the target's embedding of the newest token and a
// feature: first the target's final state of the newest accepted row, and then its own last output.
class AssistantHead final : public HeadDrafter {
 public:
  AssistantHead(const DrafterParts& parts, const HeadSpec& spec);

  void allocate_kv(int /*pages*/, PageTable /*table*/) override {
    stack_.borrow_kv(target_.stack());
  }
  DraftLogits propose(const DraftStep& step) override;
  void observe(const Batch& batch, const TokenTable& table) override;

 private:
  // Starts the residual stream with pre_projection of the embedding and the feature.
  void project_inputs(const Batch& batch, int index);
  void write_logits(const Matrix& states, const Matrix& out);

  const Decoder& target_;
  MatrixBuffer half_;    // [sequences, target hidden] an embedding or a feature
  MatrixBuffer joined_;  // [sequences, 2 * target hidden]
  Buffer<int32_t> newest_row_;
  Buffer<int32_t> feature_row_;
  // For ordered embeddings, as in ClusterLogitArgs.
  MatrixBuffer cluster_scores_;
  Buffer<int32_t> cluster_of_;
  Buffer<uint8_t> is_chosen_;
};

}  // namespace outrider
