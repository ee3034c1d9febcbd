#pragma once

#include <limits>

#include "engine/schedule/acceptance.h"
#include "engine/schedule/step_costs.h"

namespace outrider {

// The sequences that are about to decode.
struct DecodeLoad {
  int sequences = 0;
  int willing = 0;    // those that can take drafts
  int max_depth = 0;  // the most that any of them can
  int64_t context_tokens = 0;
  int64_t window_tokens = 0;  // the part of those that sliding layers read
};

struct DraftChoice {
  int depth = 0;
  int rows = 0;  // for the target, anchors included; 0 verifies every draft
  int max_drafting = std::numeric_limits<int>::max();  // how many sequences get drafts

  int rows_for(int sequences) const {
    const int all = sequences * (depth + 1);
    return rows > 0 && rows < all ? rows : all;
  }
};

// Adaptive draft length. Chooses the depth (drafts for each sequence) and the rows to verify that
// promise the most tokens per second, from measured step costs and acceptance rates. When that is
// no drafting at all, it still drafts now and then, to notice if things have changed.
class DraftPolicy {
 public:
  // Unless the config asks for adaptive length, it always drafts fully, and needs no costs.
  DraftPolicy(const EngineConfig& config, StepCosts costs);

  DraftChoice choose(const DecodeLoad& load);
  // What choose() would return, unless it is time to probe.
  DraftChoice expected(const DecodeLoad& load) const;
  bool is_drafting() const { return idle_steps_ == 0 && probes_ == 0; }

  // Takes one sequence of step number `step` that was asked for `wanted` drafts.
  void observe(uint64_t step, const DecodeResult& result, int wanted);
  DraftChances chances() const { return acceptance_.chances(); }

 private:
  bool adapts_to(const DecodeLoad& load) const { return adaptive_ && load.willing > 0; }
  int padded_sequences(const DecodeLoad& load) const;
  double seconds(const DecodeLoad& load, const DraftChoice& choice) const;
  DraftChoice best(const DecodeLoad& load) const;
  DraftChoice probe_when_due(const DecodeLoad& load);

  bool adaptive_;
  bool replays_graphs_;
  int max_sequences_;
  int max_drafts_;
  bool drafts_in_one_pass_;
  StepCosts costs_;
  Acceptance acceptance_;
  uint64_t last_observed_step_ = 0;
  int idle_steps_ = 0;  // since the last with drafts
  int probes_ = 0;      // since drafting last paid
};

}  // namespace outrider
