#pragma once

#include <span>
#include <vector>

#include "core/buffer.h"
#include "engine/ops/batch.h"
#include "engine/ops/state_layout.h"

namespace outrider {

// Which state a slot's sequence has, and the position at which its S stands.
struct SlotState {
  StateId state = 0;
  int32_t folded = 0;
};

struct OpenPrefillRuns {
  const StateRun* runs;
  const int32_t* row_slot;
  SlotState* slots;

  OUTRIDER_PORTABLE void operator()(int index) const {
    slots[row_slot[runs[index].first_row]].folded = runs[index].fold_to;
  }
};

// Only the device knows how far a decoding sequence has come. Of its rows, the first is committed.
struct OpenDecodeRuns {
  Batch batch;
  SlotState* slots;
  StateRun* runs;

  OUTRIDER_PORTABLE void operator()(int index) const {
    const RowSpan span = batch.spans[index];
    StateRun run{.first_row = span.first_row, .rows = span.rows};
    if (span.rows > 0) {
      SlotState& slot = slots[batch.slot[span.first_row]];
      run.state = slot.state;
      run.position = batch.position[span.first_row];
      run.folded = slot.folded;
      run.fold_to = slot.folded = (run.position + 1) / kPageTokens * kPageTokens;
    }
    runs[index] = run;
  }
};

// What one state takes in these layers. A layer without a state has no heads.
size_t bytes_per_state(std::span<const StateLayer> layers);

// One model's pool of recurrent states on one rank. See state_layout.h.
class StateCache {
 public:
  // The layers give only their shapes.
  StateCache(Device& device, std::vector<StateLayer> layers, int states, int slots);

  const StateLayer& layer(int index) const { return layers_.at(index); }

  // Starts a slot's sequence at `position`: from a copy of the snapshot, or at 0 from nothing. Not
  // capturable.
  void admit(int slot, StateId state, StateId snapshot, int position);

  // Comes before each pass, whose batch is `decoding` with the chunks appended. Without any chunks
  // it can be captured.
  void open_pass(const Batch& decoding, std::span<const Chunk> chunks,
                 std::span<const StateSave> saves);
  const StateRuns& runs() const { return runs_; }

 private:
  void* state_at(StateId state) const;

  Device& device_;
  std::vector<StateLayer> layers_;
  size_t state_bytes_;
  int states_;
  Memory memory_;
  std::vector<StateId> state_of_slot_;
  Buffer<SlotState> slots_;
  Buffer<StateRun> prefills_;
  Buffer<StateRun> decodes_;
  StateRuns runs_;
};

}  // namespace outrider
