#pragma once

// The bookkeeping of a step, for one sequence.

#include <algorithm>

#include "engine/draft/drafter.h"
#include "engine/model/batch_buffers.h"

namespace outrider {

// Settles how many drafts a sequence may have. Only the device knows its current length.
struct OpenStep {
  DraftStep step;
  const int32_t* max_length;
  int max_draft_len;

  OUTRIDER_PORTABLE void operator()(int sequence) const {
    const int slot = step.slot(sequence);
    step.looked_up[sequence] = 0;
    step.drafts[sequence] = -1;
    if (slot == kNoSlot || step.length(sequence) >= max_length[slot]) return;
    // The target adds a token of its own, and the drafter never reads its last draft.
    const int room = std::min(max_length[slot] - 1, max_draft_len + 1) - step.length(sequence);
    step.drafts[sequence] = std::max(0, std::min(room, step.decodes[sequence].max_drafts));
  }
};

// The target's rows: the anchor, which is the last committed token, and the drafts that it is to
// verify. The sequences lie end to end, and share out the clearing of the rows left over.
struct PlaceTargetRows {
  DraftStep step;
  const int32_t* verified;  // -1 for padding
  int rows;
  BatchWriter batch;
  int32_t* first_row;

  OUTRIDER_PORTABLE void operator()(int sequence) const {
    int first = 0;
    int used = 0;
    for (int other = 0; other < step.sequences; ++other) {
      if (other == sequence) first = used;
      used += verified[other] + 1;
    }
    Chunk chunk;
    if (verified[sequence] >= 0) {
      const int length = step.length(sequence);
      chunk = {step.slot(sequence), {length - 1, length + verified[sequence]}};
    }
    first_row[sequence] = first;
    batch.place(sequence, {first, first + chunk.positions.size()}, chunk, step.table);
    for (int row = used + sequence; row < rows; row += step.sequences) batch.pad(row);
  }
};

// What goes back to the host.
struct StepRecord {
  int32_t drafts;  // verified; -1 if the sequence sat the step out
  int32_t proposed;
  int32_t accepted;
  int32_t first_row;
  TokenId tokens[kMaxDrafts + 1];
  DraftGrades grades;
};

// Writes a record to pinned host memory. A GPU's copy engine would hold the next step up for 10 µs
// longer.
struct SendRecord {
  const StepRecord* records;
  StepRecord* host_records;

  OUTRIDER_PORTABLE void operator()(int sequence) const {
    const StepRecord record = records[sequence];  // so that no load waits for a store
    host_records[sequence] = record;
  }
};

// Rejected drafts need no undoing: the length just does not advance over them.
struct CommitStep {
  DraftStep step;
  const int32_t* verified;
  const Verdict* verdicts;
  const int32_t* first_row;
  int32_t* max_length;
  StepRecord* records;

  OUTRIDER_PORTABLE void operator()(int sequence) const {
    StepRecord& record = records[sequence];
    record.drafts = verified[sequence];
    if (verified[sequence] < 0) return;
    const Verdict verdict = verdicts[sequence];
    TokenId* fresh = step.tokens(sequence) + step.length(sequence);
    fresh[verdict.accepted] = verdict.next;
    record.proposed = step.drafts[sequence];
    record.accepted = verdict.accepted;
    record.first_row = first_row[sequence];
    record.grades = step.grades[sequence];
    for (int i = 0; i <= verdict.accepted; ++i) record.tokens[i] = fresh[i];
    step.table.length[step.slot(sequence)] += verdict.accepted + 1;
    // The next step is already on its way, and must not take this for a token.
    if (verdict.next == kNoToken) max_length[step.slot(sequence)] = 0;
  }
};

}  // namespace outrider
