#pragma once

#include <vector>

#include "engine/cache/state_cache.h"
#include "tests/engine/ops/sequences.h"

namespace outrider {

// One DeltaNet layer, and one text of projected rows that every slot works through.
class DeltaNetProblem {
 public:
  static constexpr int kSlots = 6;
  static constexpr int kSnapshots = 2;  // their ids follow those of the slots' states
  static constexpr int kMaxDecodeRows = 17;

  // Of `rows` rows from `position` on, the first `true_rows` are the text's, and the others wrong.
  struct Decoding {
    int slot = kNoSlot;
    int position = 0;
    int rows = 0;
    int true_rows = 0;
  };
  struct Step {
    std::vector<Decoding> decodes;
    std::vector<Chunk> chunks;
    std::vector<StateSave> saves;
    bool has_scratch = true;
    Fp8Rows out_fp8;
    Matrix out;  // if the caller has one
  };

  DeltaNetProblem(Rig& rig, const DeltaHeads& heads, int length);

  StateCache& states() { return states_; }
  // The outputs: first the decoding rows, then the chunks'.
  Table run(const Step& step);
  // For the whole text, token by token in float64.
  Table reference() const;

 private:
  double convolved(int position, int column) const;
  std::vector<double> convolved_head(int position, int column, int size, double length) const;

  Rig& rig_;
  DeltaHeads heads_;
  Table projected_;
  Table gates_;
  Table conv_;
  Table log_rate_;
  Table step_bias_;
  Table norm_;
  TestBatch batch_;
  StateCache states_;
  DeltaNetArgs args_;  // for the most rows
};

}  // namespace outrider
