#pragma once

#include <vector>

namespace outrider {

struct CostPoint {
  int size = 0;
  double seconds = 0;
};

// Ascending in size. Between its points it is a straight line, and beyond them proportional.
using CostCurve = std::vector<CostPoint>;
double seconds_at(const CostCurve& curve, int size);

// What the parts of a step take on this machine, measured at start-up on short contexts.
struct StepCosts {
  CostCurve verify;     // all but the drafting, by the target's rows
  CostCurve draft_one;  // by sequences, at depth 1
  CostCurve draft_all;  // the same at the greatest depth
  // To read the KV of one token of context: once in the target, and in each drafting pass.
  double target_context_seconds = 0;
  double draft_context_seconds = 0;
  // To read one sequence's recurrent state. `verify` includes that for the fewest sequences that
  // its rows can come from.
  double state_seconds = 0;
  double window_seconds = 0;  // for a token in the target's sliding layers, which the above omit
};

}  // namespace outrider
