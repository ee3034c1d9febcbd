#pragma once

#include "engine/draft/candidate_scores.h"
#include "engine/draft/draft_picker.h"
#include "engine/draft/heads/head_weights.h"

namespace outrider {

// DFlash 2's choice of drafts. Each row of the block nominates its top-k tokens. Then, from the
// anchor on, a row's candidates are scored by the token before them, and the sampler picks from
// those scores as from any logits. So both verification rules and the request's controls apply.
class CandidateSelector {
 public:
  CandidateSelector(const DrafterParts& parts, const SelectorSpec& spec,
                    const SelectorWeights& weights);

  // `states` is the LM head's input for every draft, whose output the picker holds.
  void pick_all(const DraftStep& step, const Matrix& states, DraftPicker& picker);

 private:
  Device& device_;
  Ops& ops_;
  SelectorSpec spec_;
  SelectorWeights weights_;
  Range shard_;
  Primitives primitives_;
  MatrixBuffer projected_;         // float32 [depth * sequences, rank]
  Buffer<TokenLogit> candidates_;  // [depth * sequences, top_k]
  Buffer<int32_t> written_;        // [the picker's sparse rows, top_k]
};

}  // namespace outrider
