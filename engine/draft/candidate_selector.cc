#include "engine/draft/candidate_selector.h"

namespace outrider {

CandidateSelector::CandidateSelector(const DrafterParts& parts, const SelectorSpec& spec,
                                     const SelectorWeights& weights)
    : device_(parts.backend.device),
      ops_(parts.backend.ops),
      spec_(spec),
      weights_(weights),
      shard_(parts.target.shard().vocab),
      primitives_(device_, parts.backend.communicator,
                  {parts.config.vocab_size, shard_, max_draft_rows(parts.config)}),
      projected_(device_, DType::kFloat32, ops_.padded_rows(max_draft_rows(parts.config)),
                 spec.rank),
      candidates_(device_, size_t{1} * max_draft_rows(parts.config) * spec.top_k),
      written_(device_, candidates_.size()) {
  ops_.prepare_linear(weights.projection, DType::kFloat32, max_draft_rows(parts.config));
}

void CandidateSelector::pick_all(const DraftStep& step, const Matrix& states, DraftPicker& picker) {
  const Matrix output = picker.head_output(step, 0, step.depth);
  ops_.linear({states, weights_.projection, projected_.top(states.rows)});
  primitives_.top_tokens({static_cast<const float*>(output.data), output.cols, output.rows},
                         spec_.top_k, candidates_.data());
  const Batch rows = picker.rows(step);
  for (int index = 0; index < step.depth; ++index) {
    const int first = index * step.sequences;
    score_candidates(device_, {.slot = rows.slot,
                               .previous = rows.token,
                               .candidates = candidates_.data() + int64_t{first} * spec_.top_k,
                               .top_k = spec_.top_k,
                               .logit = {spec_.logit_scale, spec_.soft_cap},
                               .projected = projected_.view().slice(first, step.sequences),
                               .predecessors = weights_.predecessors,
                               .successors = weights_.successors,
                               .shard = shard_,
                               .scores = picker.sparse_rows(step, index),
                               .written = written_.data() +
                                          int64_t{picker.kept_row(step, index)} * spec_.top_k});
    picker.pick_from(step, index, picker.sparse_rows(step, index));
  }
}

}  // namespace outrider
