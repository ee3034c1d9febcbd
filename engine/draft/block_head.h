#pragma once

#include "engine/draft/candidate_selector.h"
#include "engine/draft/head_drafter.h"

namespace outrider {

// Places one row of a sequence's draft block, which is the anchor and then mask tokens.
struct PlaceBlockRow {
  DraftStep step;
  int block_rows;
  int first_draft_row;
  int max_positions;
  BatchWriter batch;
  int32_t* block_end;    // [rows] the last position of the row's block
  int32_t* context_end;  // [rows] the last position before that block
  int32_t* input_row;    // [rows] in a table of the mask's embedding and then the anchors'
  int32_t* draft_row;    // [depth, sequences] the row that predicts each draft

  OUTRIDER_PORTABLE void operator()(int row) const {
    const int sequence = row / block_rows;
    const int place = row % block_rows;
    const int anchor = step.drafts[sequence] > 0 ? step.length(sequence) - 1 : max_positions;
    const int rows = max_positions - anchor < block_rows ? max_positions - anchor : block_rows;
    const bool real = place < rows;
    if (place == 0) batch.spans[sequence] = {row, rows};
    batch.slot[row] = real ? step.slot(sequence) : kNoSlot;
    batch.position[row] = real ? anchor + place : 0;
    block_end[row] = real ? anchor + rows - 1 : 0;
    context_end[row] = real ? anchor - 1 : 0;
    input_row[row] = place == 0 ? 1 + sequence : 0;
    const int index = place - first_draft_row;
    if (index >= 0 && index < step.depth)
      draft_row[index * step.sequences + sequence] = real ? row : -1;
  }
};

// DFlash, DFlash 2 and DSpark. One pass over a whole block gives the logits of every draft, however
// many are wanted. The block's keys and values lie in the pages ahead until real context replaces
// them.
class BlockHead final : public HeadDrafter {
 public:
  BlockHead(const DrafterParts& parts, const HeadSpec& spec);

  DraftLogits propose(const DraftStep& step) override;
  void observe(const Batch& batch, const TokenTable& table) override;

 private:
  void run_block(const DraftStep& step);
  // DSpark corrects each draft's logits by the token before it, and rates its chance.
  void pick_with_markov_and_confidence(const DraftStep& step, int index);

  int max_positions_;
  MatrixBuffer inputs_;  // [1 + sequences, hidden]
  Buffer<int32_t> block_end_;
  Buffer<int32_t> input_row_;
  Buffer<int32_t> draft_row_;
  MatrixBuffer previous_;           // [sequences, rank] the Markov embedding of the token before
  MatrixBuffer correction_;         // float32 [sequences, head rows]
  MatrixBuffer hidden_confidence_;  // float32 [depth * sequences, kColumnUnit]
  MatrixBuffer markov_confidence_;  // float32 [sequences, kColumnUnit]
  std::optional<CandidateSelector> selector_;
};

}  // namespace outrider
