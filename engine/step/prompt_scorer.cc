#include "engine/step/prompt_scorer.h"

#include <algorithm>

#include "core/for_each.h"

namespace outrider {

PromptScorer::PromptScorer(Device& device, Decoder& target, Sampler& sampler, const Matrix& logits)
    : device_(device),
      target_(target),
      sampler_(sampler),
      logits_(logits),
      chunks_(device, target.spec().max_logit_rows),
      batch_row_(device, target.spec().max_rows - target.spec().max_logit_rows),
      slot_(device, batch_row_.size()),
      position_(device, batch_row_.size()),
      alternatives_(device, batch_row_.size()),
      logprobs_(device, batch_row_.size()),
      token_ranks_(device, batch_row_.size()) {}

size_t PromptScorer::device_bytes(const ModelSpec& spec) {
  return sizeof(ScoredChunk) * spec.max_logit_rows +
         (5 * sizeof(int32_t) + sizeof(Logprobs)) * (spec.max_rows - spec.max_logit_rows);
}

void PromptScorer::score(const Batch& batch, int first_prompt_row,
                         std::span<const ScoredChunk> chunks, const TokenTable& table) {
  const int rows = count_rows(chunks);
  ensure(static_cast<size_t>(rows) <= batch_row_.size(), "too many rows to score in one step");
  chunks_.upload(chunks);
  for_each(
      device_, batch.rows - first_prompt_row,
      FindScoredRow{batch,
                    first_prompt_row,
                    chunks_.data(),
                    static_cast<int>(chunks.size()),
                    {batch_row_.data(), slot_.data(), position_.data(), alternatives_.data()}});

  const int slab_rows = target_.spec().max_logit_rows;
  for (int first = 0; first < rows; first += slab_rows) {
    const Matrix slab = logits_.top(std::min(slab_rows, rows - first));
    target_.logits(slab, batch_row_.data() + first);
    sampler_.score({.rows = {static_cast<const float*>(slab.data), slab.cols, slab.rows,
                             slot_.data() + first, position_.data() + first},
                    .table = table,
                    .alternatives = alternatives_.data() + first,
                    .logprobs = logprobs_.data() + first,
                    .token_ranks = token_ranks_.data() + first});
  }
}

}  // namespace outrider
