#pragma once

// The first pass of every call: it writes each row's work order, so that later passes chase no
// pointers and nothing of an earlier call survives.

#include "sampling/primitives.h"
#include "sampling/row.h"

namespace outrider {

// What a call wants from all of its rows.
struct Intent {
  SamplerStages stages = 0;  // those that the call runs
  bool greedy = false;       // whatever the controls say
  bool weighs = false;       // sampled rows need their probabilities
  Purpose purpose = Purpose::kToken;

  // A row that needs a stage which the call does not run stays closed, and so gets no token.
  OUTRIDER_PORTABLE Row plan(const Source& source, Controls controls, int position,
                             int past_anchor) const {
    if (greedy) controls = {};
    if (weighs && controls.sampled) controls.stages = with_mass(controls.stages);
    const auto offset = static_cast<uint8_t>(purpose == Purpose::kToken ? 0 : past_anchor);
    return {.open = (controls.stages & ~stages) == 0,
            .source = source,
            .controls = controls,
            .noise = {controls.seed, controls.choice, position, offset, purpose}};
  }
};

// An admitted request.
struct Slot {
  Controls controls;
  Penalties penalties;
  bool adjusts = false;    // whether its marks and biases are in use
  int32_t min_length = 0;  // stop tokens are barred until the sequence is this long
  int32_t alternatives = -1;
  bool names_alternatives = false;
  TokenId reported[kMaxTopLogprobs] = {};
};

// The state of all slots, in device memory.
struct SlotTable {
  static constexpr int kBarringBias = kMaxLogitBiases + 1;  // the index of a bias of -inf
  static constexpr int kBiasStride = kBarringBias + 1;

  Range shard;
  Slot* slots = nullptr;
  MarkQuad* marks = nullptr;  // [slots, quads_per_slot(shard)]
  float* biases = nullptr;    // [slots, kBiasStride]

  OUTRIDER_PORTABLE static size_t quads_per_slot(Range shard) {
    return static_cast<size_t>(groups_of(shard).size()) * kQuadsPerGroup;
  }
  OUTRIDER_PORTABLE Marks marks_of(int slot) const {
    return {marks + slot * quads_per_slot(shard), groups_of(shard).begin * kGroupSize};
  }
  OUTRIDER_PORTABLE float* biases_of(int slot) const {
    return biases + int64_t{slot} * kBiasStride;
  }
};

// Plans rows that belong to admitted requests.
struct PlanSlotRows {
  LogitRows input;
  TokenTable table;
  SlotTable slots;
  SoftCap soft_cap;
  Intent intent;
  Row* rows = nullptr;  // out [input.count]
  TokenMasks masks;

  OUTRIDER_PORTABLE void operator()(int index) const {
    const int slot = input.slot[index];
    rows[index] = slot == kNoSlot ? Row{} : plan(index, slot);
  }

 private:
  OUTRIDER_PORTABLE Row plan(int index, int slot) const {
    const Slot request = slots.slots[slot];
    const int position = input.position[index];
    const int length = table.length[slot];
    const int drafts = larger(0, position + 1 - length);
    Source source{input.logits + int64_t{index} * input.stride, slots.shard, soft_cap};
    if (request.adjusts) {
      source.adjustment = {.marks = slots.marks_of(slot),
                           .biases = slots.biases_of(slot),
                           .drafts = table.of(slot) + length,
                           .draft_count = drafts,
                           .bars_stops = position + 1 < request.min_length,
                           .penalties = request.penalties};
    }
    if (masks.mask_of_row != nullptr && masks.mask_of_row[index] != TokenMasks::kUnmasked) {
      source.mask =
          masks.words + int64_t{masks.mask_of_row[index]} * mask_words_of(slots.shard).size();
    }
    Row row = intent.plan(source, request.controls, position, drafts);
    if (position + 1 < table.stride) row.proposal = table.of(slot)[position + 1];
    row.alternatives = request.alternatives;
    if (request.names_alternatives) row.reported = slots.slots[slot].reported;
    return row;
  }
};

// Plans rows whose next token is given, as ReopenForLogprobs leaves a committed row.
struct PlanScoredRows {
  LogitRows input;
  TokenTable table;
  const int32_t* alternatives = nullptr;  // [input.count]
  Range shard;
  SoftCap soft_cap;
  Intent intent;
  Row* rows = nullptr;  // out [input.count]

  OUTRIDER_PORTABLE void operator()(int index) const {
    Row row;
    if (const int slot = input.slot[index]; slot != kNoSlot) {
      row = intent.plan({input.logits + int64_t{index} * input.stride, shard, soft_cap}, {}, 0, 0);
      row.alternatives = alternatives[index];
      row.committed = table.of(slot)[input.position[index] + 1];
    }
    rows[index] = row;
  }
};

// Plans rows without a history. Each sequence has a run of `chain_length` rows, and the sequences
// may repeat.
struct PlanPlainRows {
  FloatRows logits;
  Range shard;
  SoftCap soft_cap;
  SequenceControls controls;  // not read if the intent is greedy
  int sequences = 0;
  int chain_length = 1;
  const TokenId* drafts = nullptr;  // [sequences, chain_length - 1]
  Intent intent;
  Row* rows = nullptr;  // out [logits.count]

  OUTRIDER_PORTABLE void operator()(int index) const {
    const int sequence = index / chain_length % sequences;
    const int place = index % chain_length;
    const Source source{logits.values + int64_t{index} * logits.stride, shard, soft_cap};
    Row row = intent.greedy ? intent.plan(source, {}, 0, 0)
                            : intent.plan(source, controls.controls[sequence],
                                          controls.position[sequence] + place, place);
    if (place < chain_length - 1) row.proposal = drafts[sequence * (chain_length - 1) + place];
    rows[index] = row;
  }
};

}  // namespace outrider
