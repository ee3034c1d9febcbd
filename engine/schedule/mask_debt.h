#pragma once

#include <algorithm>

#include "engine/schedule/plan.h"

namespace outrider {

// The time that a sequence's grammar masks have taken beyond their allowance. A step waits for all
// its masks, and no rank may drop one. So a slow grammar first loses its drafts, and if it stays
// slow, its request.
class MaskDebt {
 public:
  static constexpr double kSecondsPerMask = 0.005;

  static double excess_seconds(const MaskReport& report) {
    return report.seconds - kSecondsPerMask * report.masks;
  }

  // `grammar_excess` adds up the step's sequences that have this grammar and were slow. Many
  // choices delay a step by far more than one does, and so end sooner.
  void charge(const MaskReport& report, double grammar_excess) {
    const double own = excess_seconds(report);
    seconds_ += own > 0 ? std::max(own, grammar_excess / kMaxMaskThreads) : own;
    seconds_ = std::max(0.0, seconds_);
  }

  bool allows_drafts() const { return seconds_ <= 0.1; }
  bool is_too_high() const { return seconds_ > 2; }

 private:
  double seconds_ = 0;
};

}  // namespace outrider
