#pragma once

#include <array>

#include "engine/options.h"
#include "engine/schedule/plan.h"

namespace outrider {

// Estimates acceptance rates from recent steps, with exponential decay. It keeps the rate for each
// grade (grades.h) and draft index, and for each index a histogram of survival: the chance that a
// draft and all before it are accepted.
class Acceptance {
 public:
  Acceptance();

  // Call it before the observations of a step that comes `steps` after the last observed one.
  void fade(int steps);
  // Takes one sequence that was asked for `wanted` drafts.
  void observe(const DecodeResult& result, int wanted);

  DraftChances chances() const;

  // The accepted drafts to expect for each sequence, if `depth` are drafted and only the likeliest
  // are verified, `rows` for each sequence on average.
  double expected_gain(int depth, double rows) const;

 private:
  static constexpr int kSurvivalBins = 16;

  struct Tally {
    double sum = 0;
    double count = 0;

    void add(double value);
    // Leans on the prior while there is little evidence.
    double mean_or(double prior) const;
  };

  double overall_rate() const { return overall_.sum / overall_.count; }
  double chance(int index, Grade grade) const;
  void add_profile(const DecodeResult& result, int wanted);

  Tally overall_;
  std::array<Tally, kDraftLevels> by_level_;
  std::array<Tally, kGrades> by_grade_;
  std::array<std::array<Tally, kGrades>, kDraftLevels> by_both_;
  std::array<std::array<Tally, kSurvivalBins>, kMaxDrafts> survivals_;
  double profiles_ = 0;
};

}  // namespace outrider
