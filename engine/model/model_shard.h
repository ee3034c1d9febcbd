#pragma once

#include "distributed/shard.h"
#include "engine/model/description.h"

namespace outrider {

// An LM head's rows are shared out and padded in units of this many.
inline constexpr int kVocabUnit = 32;

// One rank's place in a model. Each block cuts its own weights by it.
struct ModelShard {
  int rank = 0;
  int ranks = 1;
  Range vocab;
  int vocab_width = 0;  // padded with zero weights
  // The ids in use, if every rank holds all of the embedding. Otherwise it is cut like the LM head.
  std::optional<Range> whole_embedding;
};

// Whole units that hold the range, and at least one.
int padded_width(Range range, int unit);

// Only the ids below `vocab_size` are shared out, so a target and a draft that were padded
// differently are cut at the same ids, and no padding id can ever be picked.
ModelShard shard_model(const ModelConfig& config, int vocab_size, int rank, int ranks);

}  // namespace outrider
