#pragma once

// A drafter grades each draft by how sure it is. The scheduler learns how often drafts of each
// grade are accepted, so a grade need only be informative, not calibrated.

#include <cstdint>

#include "core/portable.h"

namespace outrider {

using Grade = uint8_t;

inline constexpr int kProbabilityGrades = 8;
inline constexpr Grade kBlindGrade = 2 * kProbabilityGrades;  // says nothing
inline constexpr Grade kFirstMatchGrade = kBlindGrade + 1;
inline constexpr int kMatchGrades = 6;
inline constexpr Grade kForcedGrade = kFirstMatchGrade + kMatchGrades;  // by a grammar
inline constexpr int kGrades = kForcedGrade + 1;

// A probability means something else for a sampled request than for a greedy one.
OUTRIDER_PORTABLE Grade grade_of_probability(float probability, bool sampled) {
  int grade = 0;
  while (grade + 1 < kProbabilityGrades && probability * kProbabilityGrades >= grade + 1) ++grade;
  return sampled ? kProbabilityGrades + grade : grade;
}

OUTRIDER_PORTABLE Grade grade_of_match(int tokens) {
  int grade = 0;
  while (grade + 1 < kMatchGrades && tokens >= 2 << grade) ++grade;
  return kFirstMatchGrade + grade;
}

// The first few drafts of a step are told apart, and the later ones pooled.
inline constexpr int kDraftLevels = 4;
OUTRIDER_PORTABLE int level_of_draft(int index) {
  return index < kDraftLevels ? index : kDraftLevels - 1;
}

// The chance that a draft is accepted, given that those before it were.
struct DraftChances {
  float of[kDraftLevels][kGrades] = {};
};

}  // namespace outrider
