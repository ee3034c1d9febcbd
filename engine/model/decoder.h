#pragma once

#include "engine/model/layer_stack.h"
#include "engine/model/model_config.h"
#include "engine/model/weights.h"

namespace outrider {

// One rank's part of a decoder-only language model.
class Decoder {
 public:
  Decoder(const Backend& backend, const ModelSpec& spec);

  const ModelSpec& spec() const { return spec_; }
  const ModelShard& shard() const { return shard_; }
  const ModelWeights& weights() const { return weights_; }
  const LayerStack& stack() const { return stack_; }
  size_t kv_bytes_per_token() const { return stack_.kv_bytes_per_token(); }
  SlidingKv sliding_kv() const { return stack_.sliding_kv(); }
  void allocate_kv(int pages, PageTable table, PagePool sliding = {}) {
    stack_.allocate_kv(pages, table, sliding);
  }

  // For recurrent layers, as in StateCache. Without any, the size is 0 and the others do nothing.
  size_t state_bytes() const { return LayerStack::state_bytes(spec_, weights_.layers); }
  void allocate_states(int count) {
    if (spec_.config.is_recurrent()) states_ = stack_.allocate_states(spec_, count);
  }
  void admit_state(int slot, StateId state, StateId snapshot = kNoState, int position = 0) {
    if (states_) states_->admit(slot, state, snapshot, position);
  }
  void open_states(const Batch& decoding, std::span<const Chunk> chunks,
                   std::span<const StateSave> saves = {}) {
    if (states_) states_->open_pass(decoding, chunks, saves);
  }

  // Stores the keys and values of `batch`. `leading` is the part at its front, maybe empty, whose
  // logits will be wanted: the other rows stop early, as in Pass.
  void forward(const Batch& batch, const Batch& leading, std::span<const Tap> taps = {});

  // The logits of the leading rows, or of those of them that `select` lists, before any soft cap.
  // `out` is float32 [rows, shard().vocab_width], with room for Ops::padded_rows.
  void logits(const Matrix& out, const int32_t* select = nullptr);
  // Such a matrix, if the spec holds_logits. The next pass overwrites it, and so may a draft
  // head's.
  Matrix logits_workspace() const;

 private:
  Ops& ops_;
  ModelSpec spec_;
  ModelShard shard_;
  ModelWeights weights_;
  LayerStack stack_;
  std::unique_ptr<StateCache> states_;
  MatrixBuffer final_;  // [logit rows, hidden]
  int leading_rows_ = 0;
};

}  // namespace outrider
