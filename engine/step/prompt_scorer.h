#pragma once

#include "core/buffer.h"
#include "engine/model/decoder.h"
#include "engine/schedule/plan.h"
#include "sampling/sampler.h"

namespace outrider {

// The scored rows of a step, in the order of the plan's chunks and then by position.
struct ScoredRows {
  int32_t* batch_row;
  int32_t* slot;
  int32_t* position;
  int32_t* alternatives;
};

// For one prompt row of the batch, whose spans are in an order of their own.
struct FindScoredRow {
  Batch batch;
  int first_prompt_row;
  const ScoredChunk* chunks;
  int chunk_count;
  ScoredRows rows;

  OUTRIDER_PORTABLE void operator()(int index) const {
    const int row = first_prompt_row + index;
    const int position = batch.position[row];
    for (int i = 0, first = 0; i < chunk_count; first += chunks[i++].positions.size()) {
      const ScoredChunk chunk = chunks[i];
      if (chunk.slot != batch.slot[row] || !chunk.positions.contains(position)) continue;
      const int place = first + position - chunk.positions.begin;
      rows.batch_row[place] = row;
      rows.slot[place] = chunk.slot;
      rows.position[place] = position;
      rows.alternatives[place] = chunk.alternatives;
    }
  }
};

// Takes prompt rows through the LM head and the sampler's logprobs, in slabs that fit the logits
// buffer of the decoding rows. So scoring needs no memory that grows with the vocabulary.
class PromptScorer {
 public:
  // `logits` is float32 [max_logit_rows or more, vocab_width], and is overwritten.
  PromptScorer(Device& device, Decoder& target, Sampler& sampler, const Matrix& logits);

  static size_t device_bytes(const ModelSpec& spec);

  // Follows a forward pass whose leading rows were all of `batch`. Not capturable.
  void score(const Batch& batch, int first_prompt_row, std::span<const ScoredChunk> chunks,
             const TokenTable& table);

  // For each scored row. In device memory, until the next call.
  const Buffer<Logprobs>& logprobs() const { return logprobs_; }
  const Buffer<int32_t>& token_ranks() const { return token_ranks_; }

 private:
  Device& device_;
  Decoder& target_;
  Sampler& sampler_;
  Matrix logits_;
  Buffer<ScoredChunk> chunks_;
  Buffer<int32_t> batch_row_;
  Buffer<int32_t> slot_;
  Buffer<int32_t> position_;
  Buffer<int32_t> alternatives_;
  Buffer<Logprobs> logprobs_;
  Buffer<int32_t> token_ranks_;
};

}  // namespace outrider
