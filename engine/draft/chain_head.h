#pragma once

#include "engine/draft/head_drafter.h"

namespace outrider {

// In EAGLE-3 and MTP, the row at position t takes the target's feature at t and the token at t + 1.
struct TokenShift {
  TokenTable table;
  bool blanks_first;

  OUTRIDER_PORTABLE TokenId at(int slot, int position) const {
    return blanks_first && position == 0 ? kNoToken : table.of(slot)[position + 1];
  }
};

// Gives one of the target's rows its shifted token, and notes it if it is its sequence's newest
// accepted one. Rejected rows write context too, which is overwritten before anything reads it.
struct ShiftTargetRow {
  Batch batch;
  TokenShift shift;
  TokenId* token;
  int32_t* newest_row;  // [slots]

  OUTRIDER_PORTABLE void operator()(int row) const {
    const int slot = batch.slot[row];
    token[row] = slot == kNoSlot ? 0 : shift.at(slot, batch.position[row]);
    NoteNewestRow{batch, shift.table, newest_row}(row);
  }
};

// A sequence's row in the pass for draft `index`.
struct PlaceChainRow {
  DraftStep step;
  int index;
  TokenShift shift;
  const int32_t* newest_row;
  BatchWriter batch;
  int32_t* feature_row;
  int32_t* context_end;  // the last position before the anchor

  OUTRIDER_PORTABLE void operator()(int sequence) const {
    Chunk chunk;
    if (index < step.drafts[sequence]) {
      const int position = step.length(sequence) - 2 + index;
      chunk = {step.slot(sequence), {position, position + 1}};
    }
    batch.place(sequence, {sequence, sequence + 1}, chunk, step.table);
    context_end[sequence] = chunk.slot == kNoSlot ? 0 : step.length(sequence) - 2;
    feature_row[sequence] = chunk.slot == kNoSlot ? -1 : newest_row[chunk.slot];
    if (chunk.slot != kNoSlot) batch.token[sequence] = shift.at(chunk.slot, chunk.positions.begin);
  }
};

// EAGLE-3 and MTP. The first pass starts from the target's feature of the newest accepted row, and
// each later one from the pass before. Features last for one step, which is enough, since a
// sequence that has been prefilled is in every step.
class ChainHead final : public HeadDrafter {
 public:
  ChainHead(const DrafterParts& parts, const HeadSpec& spec);

  DraftLogits propose(const DraftStep& step) override;
  void observe(const Batch& batch, const TokenTable& table) override;

 private:
  bool is_mtp() const { return config_.method == DraftMethod::kMtp; }
  // A joined row is a normed embedding and a normed feature, side by side.
  int feature_column() const { return config_.hidden_first ? 0 : config_.decoder.hidden_size; }
  // Fills in the embeddings' half of the joined rows, and returns those.
  Matrix norm_embeddings(const Batch& batch);
  void enter_mtp(const Batch& batch, const Matrix& features);
  // Returns the first layer's input.
  Matrix enter_eagle3(const Batch& batch, const Matrix& features);
  void run_layers(const Batch& batch, const Matrix& features, bool context_only);

  MatrixBuffer fused_;     // [target rows, hidden] EAGLE-3's features
  Matrix observed_;        // those, or MTP's tap
  MatrixBuffer features_;  // [sequences, hidden] of the pass in hand
  MatrixBuffer joined_;    // [rows, 2 * hidden]
  Buffer<TokenId> shifted_;
  Buffer<int32_t> newest_row_;
  Buffer<int32_t> feature_row_;
};

}  // namespace outrider
