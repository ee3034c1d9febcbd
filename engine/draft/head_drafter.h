#pragma once

// A draft head (EAGLE-3, MTP, DFlash, DSpark, Gemma's assistant) is a few layers that read the
// target's hidden states. A tap copies those out after one of the target's layers: vLLM's auxiliary
// hidden states. A feature is what a draft head makes of one token's taps. In each step:
//   1. propose() drafts from the features and context KV that the step before left.
//   2. The target verifies the drafts, and fills the taps for all of its rows.
//   3. observe() turns the taps into the draft head's context KV, and notes the next features.

#include "engine/draft/draft_picker.h"
#include "engine/draft/heads/head_weights.h"
#include "engine/model/batch_buffers.h"

namespace outrider {

struct HeadSpec {
  HeadConfig head;
  ModelSpec model;  // its config is head.decoder
};

// Notes one of the target's rows if it is its sequence's newest accepted one.
struct NoteNewestRow {
  Batch batch;
  TokenTable table;
  int32_t* newest_row;  // [slots]

  OUTRIDER_PORTABLE void operator()(int row) const {
    const int slot = batch.slot[row];
    if (slot != kNoSlot && batch.position[row] == table.length[slot] - 2) newest_row[slot] = row;
  }
};

// What the drafters that read the target's hidden states have in common. They write their context
// KV in every step, whether it drafts or not, so they never have to catch up.
class HeadDrafter : public Drafter {
 public:
  size_t kv_bytes_per_token() const override { return stack_.kv_bytes_per_token(); }
  void allocate_kv(int pages, PageTable table) override { stack_.allocate_kv(pages, table); }
  std::span<const Tap> taps() const override { return taps_; }

 protected:
  HeadDrafter(const DrafterParts& parts, const HeadSpec& spec);

  float epsilon() const { return config_.decoder.norm_epsilon; }
  // Projects the taps of the target's last pass through fc.
  void fuse_taps(const Matrix& out);
  // Pass::window_position for the rows that draft.
  const int32_t* drafts_window_position() const {
    return config_.window_is_anchored ? context_end_.data() : nullptr;
  }

  Device& device_;
  Ops& ops_;
  HeadConfig config_;
  HeadWeights weights_;
  Matrix embedding_;  // its own or the target's
  Weight lm_head_;    // the same, or an FP8 copy of the target's
  LayerStack stack_;
  Stream& stream_ = stack_.stream();
  MatrixBuffer tapped_;  // [target rows, taps * target hidden]
  MatrixBuffer final_;   // [logit rows, hidden] the LM head's input
  BatchBuffers batch_;
  Buffer<int32_t> context_end_;  // for each row that drafts, the last position before the anchor
  DraftPicker picker_;

 private:
  void round_lm_head_to_fp8();

  std::vector<Tap> taps_;
};

}  // namespace outrider
