#pragma once

// The bookkeeping round each pass of a draft model, for one sequence.

#include "engine/draft/drafter.h"
#include "engine/model/batch_buffers.h"

namespace outrider {

// After a step that accepted every draft, the last of them has not yet been through the draft
// model. Always beginning with the last two committed tokens covers that without a branch.
OUTRIDER_PORTABLE constexpr int rows_in_draft_pass(int index) { return index == 0 ? 2 : 1; }

// The row of each sequence whose logits are wanted.
struct LastRows {
  int32_t* row;  // in the batch; -1 for none
  int32_t* slot;
  int32_t* position;
};

struct PlaceDraftRows {
  DraftStep step;
  int index;
  BatchWriter batch;
  LastRows last;

  OUTRIDER_PORTABLE void operator()(int sequence) const {
    const int room = rows_in_draft_pass(index);
    Chunk chunk;
    if (index < step.drafts[sequence]) {
      const int end = step.table.length[step.slot[sequence]] + index;
      chunk = {step.slot[sequence], {end < room ? 0 : end - room, end}};
    }
    batch.place(sequence, {sequence * room, (sequence + 1) * room}, chunk, step.table);
    last.row[sequence] = chunk.slot == kNoSlot ? -1 : sequence * room + chunk.positions.size() - 1;
    last.slot[sequence] = chunk.slot;
    last.position[sequence] = chunk.slot == kNoSlot ? 0 : chunk.positions.end - 1;
  }
};

struct StoreDraft {
  DraftStep step;
  int index;
  const Pick* picks;

  OUTRIDER_PORTABLE void operator()(int sequence) const {
    if (index >= step.drafts[sequence]) return;
    const int slot = step.slot[sequence];
    if (picks[sequence].id == kNoToken) {
      step.drafts[sequence] = index;
    } else {
      step.table.of(slot)[step.table.length[slot] + index] = picks[sequence].id;
    }
  }
};

}  // namespace outrider
