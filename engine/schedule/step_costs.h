#pragma once

#include <vector>

namespace outrider {

// The number of sequences that a graph with `sequences` real ones is padded to.
int sequence_bucket(int sequences, int max_sequences);

// The next larger of 1, 2, 3, 4, 6, 8, 12, ...: the row counts that a step can be cut to.
int next_row_count(int rows);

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
};

}  // namespace outrider
