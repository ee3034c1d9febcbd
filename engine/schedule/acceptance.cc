#include "engine/schedule/acceptance.h"

#include <algorithm>
#include <cmath>

namespace outrider {
namespace {

constexpr double kMemoryPerStep = 0.99;
constexpr double kLeastMemory = 0.5;  // so that one probe after a long pause does not decide alone
constexpr double kPriorWeight = 4;
constexpr double kInitialRate = 0.7;

}  // namespace

void Acceptance::Tally::add(double value) {
  sum += value;
  count += 1;
}

double Acceptance::Tally::mean_or(double prior) const {
  return (sum + kPriorWeight * prior) / (count + kPriorWeight);
}

// The optimistic prior is one made-up observation, which decays like any other.
Acceptance::Acceptance() {
  overall_.add(kInitialRate);
  add_profile({.grades = {kBlindGrade}}, 1);
}

void Acceptance::fade(int steps) {
  const double kept = std::max(kLeastMemory, std::pow(kMemoryPerStep, steps));
  const auto fade_all = [&](auto&& tallies) {
    for (Tally& tally : tallies) tally = {kept * tally.sum, kept * tally.count};
  };
  overall_ = {kept * overall_.sum, kept * overall_.count};
  fade_all(by_level_);
  fade_all(by_grade_);
  for (auto& level : by_both_) fade_all(level);
  for (auto& bins : survivals_) fade_all(bins);
  profiles_ *= kept;
  // Steps in which lookup finds nothing add no evidence, and must not wear the last of it away.
  if (overall_.count < 1) overall_ = {overall_rate(), 1};
}

double Acceptance::chance(int index, Grade grade) const {
  return by_both_[level_of_draft(index)][grade].mean_or(by_grade_[grade].mean_or(overall_rate()));
}

void Acceptance::observe(const DecodeResult& result, int wanted) {
  for (int index = 0; index < result.drafts && index <= result.accepted; ++index) {
    const Grade grade = result.grades.at(index);
    const int level = level_of_draft(index);
    for (Tally* tally :
         {&overall_, &by_level_[level], &by_grade_.at(grade), &by_both_[level][grade]}) {
      tally->add(index < result.accepted ? 1 : 0);
    }
  }
  add_profile(result, wanted);
}

// A drafter that gave all that was wanted is taken to be able to go on at its usual rate.
void Acceptance::add_profile(const DecodeResult& result, int wanted) {
  const int proposed = static_cast<int>(result.grades.size());
  double survival = 1;
  for (int index = 0; index < (proposed == wanted ? kMaxDrafts : proposed); ++index) {
    survival *= index < proposed ? chance(index, result.grades[index])
                                 : by_level_[level_of_draft(index)].mean_or(overall_rate());
    survivals_[index][std::min(kSurvivalBins - 1, static_cast<int>(survival * kSurvivalBins))].add(
        survival);
  }
  profiles_ += 1;
}

DraftChances Acceptance::chances() const {
  DraftChances all;
  for (int level = 0; level < kDraftLevels; ++level) {
    for (int grade = 0; grade < kGrades; ++grade) {
      all.of[level][grade] = static_cast<float>(chance(level, grade));
    }
  }
  return all;
}

double Acceptance::expected_gain(int depth, double rows) const {
  double room = rows * profiles_;
  double gain = 0;
  for (int bin = kSurvivalBins - 1; bin >= 0; --bin) {
    for (int index = 0; index < depth; ++index) {
      const Tally& tally = survivals_[index][bin];
      const double taken = std::min(room, tally.count);
      if (taken > 0) gain += tally.sum * taken / tally.count;
      room -= taken;
    }
  }
  return gain / profiles_;
}

}  // namespace outrider
