#pragma once

// The device's bookkeeping for grammars, for one sequence.

#include "engine/draft/drafter.h"

namespace outrider {

// The most tokens that a step commits, and so that a matcher is behind by.
inline constexpr int kMaxNewTokens = kMaxDrafts + 1;

// What the host needs to fill a sequence's masks.
struct TextToMask {
  int32_t length;
  int32_t drafts;  // verified; -1 if it has no grammar, or sits the step out
  int32_t first_row;
  TokenId tokens[kMaxNewTokens + kMaxDrafts];  // from the position length - kMaxNewTokens on
};

struct ShowText {
  DraftStep step;
  const int32_t* verified;
  const int32_t* first_row;
  TextToMask* texts;

  OUTRIDER_PORTABLE void operator()(int sequence) const {
    TextToMask& text = texts[sequence];
    text.drafts = step.decodes[sequence].constrained ? verified[sequence] : -1;
    if (text.drafts < 0) return;
    text.length = step.length(sequence);
    text.first_row = first_row[sequence];
    for (int i = 0; i < kMaxNewTokens + text.drafts; ++i) {
      const int position = text.length - kMaxNewTokens + i;
      text.tokens[i] = position >= 0 ? step.tokens(sequence)[position] : kNoToken;
    }
  }
};

// The likeliest tokens for text that a grammar forces. They are only ever drafts: a grammar forces
// bytes, and the target may spell those with other tokens.
struct ForcedText {
  int32_t count;
  TokenId tokens[kMaxNewTokens];
};

// After the verdict. If the target's own token began its row's forced text, the rest of that is
// kept for the next step. So forced text never makes the device wait for the host.
struct KeepForcedText {
  DraftStep step;
  const int32_t* verified;
  const int32_t* first_row;
  const Verdict* verdicts;
  const ForcedText* of_rows;
  ForcedText* of_slots;

  OUTRIDER_PORTABLE void operator()(int sequence) const {
    if (!step.decodes[sequence].constrained || verified[sequence] < 0) return;
    const ForcedText& offered = of_rows[first_row[sequence] + verdicts[sequence].accepted];
    ForcedText& kept = of_slots[step.slot(sequence)];
    const bool begun = offered.count > 0 && offered.tokens[0] == verdicts[sequence].next;
    kept.count = begun ? offered.count - 1 : 0;
    for (int i = 0; i < kept.count; ++i) kept.tokens[i] = offered.tokens[i + 1];
  }
};

// Before the drafter, which goes on behind these drafts.
struct DraftForcedText {
  DraftStep step;
  const ForcedText* of_slots;

  OUTRIDER_PORTABLE void operator()(int sequence) const {
    if (!step.decodes[sequence].constrained || step.drafts[sequence] <= 0) return;
    const ForcedText& kept = of_slots[step.slot(sequence)];
    const int count = kept.count < step.drafts[sequence] ? kept.count : step.drafts[sequence];
    for (int i = 0; i < count; ++i) {
      step.tokens(sequence)[step.length(sequence) + i] = kept.tokens[i];
      step.grades[sequence].of[i] = kForcedGrade;
    }
    step.looked_up[sequence] = static_cast<uint8_t>(count);
  }
};

}  // namespace outrider
