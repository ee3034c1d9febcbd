#pragma once

// The bookkeeping of a step, for one sequence.

#include <algorithm>

#include "engine/draft/drafter.h"
#include "engine/model/batch_buffers.h"
#include "engine/options.h"
#include "engine/schedule/plan.h"

namespace outrider {

// Settles how many drafts a sequence may have. Only the device knows its current length.
struct OpenStep {
  const Decode* decodes;
  const int32_t* length;
  const int32_t* max_length;
  int max_draft_len;
  int32_t* slot;
  int32_t* drafts;

  OUTRIDER_PORTABLE void operator()(int sequence) const {
    const Decode decode = decodes[sequence];
    slot[sequence] = decode.slot;
    drafts[sequence] = -1;
    if (decode.slot == kNoSlot || length[decode.slot] >= max_length[decode.slot]) return;
    // The target adds a token of its own, and the drafter never reads its last draft.
    const int room = std::min(max_length[decode.slot] - 1, max_draft_len + 1) - length[decode.slot];
    drafts[sequence] = std::max(0, std::min(room, decode.max_drafts));
  }
};

// The target's rows: the anchor, which is the last committed token, and the drafts.
struct PlaceTargetRows {
  DraftStep step;
  BatchWriter batch;
  int32_t* first_row;

  OUTRIDER_PORTABLE void operator()(int sequence) const {
    Chunk chunk;
    if (step.drafts[sequence] >= 0) {
      const int length = step.table.length[step.slot[sequence]];
      chunk = {step.slot[sequence], {length - 1, length + step.drafts[sequence]}};
    }
    const int first = sequence * (step.depth + 1);
    first_row[sequence] = first;
    batch.place(sequence, {first, first + step.depth + 1}, chunk, step.table);
  }
};

// What goes back to the host.
struct StepRecord {
  int32_t drafts;  // -1 if the sequence sat the step out
  int32_t accepted;
  int32_t first_row;
  TokenId tokens[kMaxDraftTokens + 1];
};

// Rejected drafts need no undoing: the length just does not advance over them.
struct CommitStep {
  DraftStep step;
  const Verdict* verdicts;
  const int32_t* first_row;
  int32_t* max_length;
  StepRecord* records;

  OUTRIDER_PORTABLE void operator()(int sequence) const {
    StepRecord& record = records[sequence];
    record.drafts = step.drafts[sequence];
    if (record.drafts < 0) return;
    const int slot = step.slot[sequence];
    const Verdict verdict = verdicts[sequence];
    TokenId* fresh = step.table.of(slot) + step.table.length[slot];
    fresh[verdict.accepted] = verdict.next;
    record.accepted = verdict.accepted;
    record.first_row = first_row[sequence];
    for (int i = 0; i <= verdict.accepted; ++i) record.tokens[i] = fresh[i];
    step.table.length[slot] += verdict.accepted + 1;
    // The next step is already on its way, and must not take this for a token.
    if (verdict.next == kNoToken) max_length[slot] = 0;
  }
};

}  // namespace outrider
