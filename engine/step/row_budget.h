#pragma once

// Hands a limited number of target rows to the drafts that are likeliest to survive.
//
// A claim is a sequence's anchor or one of its drafts. Its strength is the chance that it and all
// before it are accepted, and ties go to the earlier draft. So whether a draft gets a row never
// depends on the later drafts of its own sequence, which the ratio rule needs to stay unbiased.

#include "engine/draft/drafter.h"

namespace outrider {

struct Claims {
  DraftStep step;
  float* strength;   // [depth + 1, sequences]; negative where there is no claim
  uint8_t* granted;  // the same

  OUTRIDER_PORTABLE int count() const { return (step.depth + 1) * step.sequences; }
};

// For one sequence.
struct StateClaims : Claims {
  const DraftChances* chances;

  OUTRIDER_PORTABLE void operator()(int sequence) const {
    const int drafts = step.drafts[sequence];
    strength[sequence] = drafts >= 0 ? 1 : -1;
    float survival = 1;
    for (int i = 0; i < step.depth; ++i) {
      if (i < drafts) survival *= chances->of[level_of_draft(i)][step.grades[sequence].of[i]];
      strength[(i + 1) * step.sequences + sequence] = i < drafts ? survival : -1;
    }
  }
};

// For one claim.
struct GrantClaim : Claims {
  int rows;

  OUTRIDER_PORTABLE void operator()(int claim) const {
    const float own = strength[claim];
    int stronger = 0;
    for (int other = 0; other < count(); ++other) {
      stronger += strength[other] > own || (strength[other] == own && other < claim) ? 1 : 0;
    }
    granted[claim] = own >= 0 && stronger < rows ? 1 : 0;
  }
};

// For one sequence.
struct CountGrants : Claims {
  int32_t* verified;

  OUTRIDER_PORTABLE void operator()(int sequence) const {
    int rows = 0;
    for (int claim = sequence; claim < count(); claim += step.sequences) rows += granted[claim];
    verified[sequence] = rows - 1;
  }
};

}  // namespace outrider
