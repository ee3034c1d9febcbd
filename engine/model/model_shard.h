#pragma once

#include "distributed/shard.h"
#include "engine/model/model_config.h"

namespace outrider {

// A head's rows are shared out and padded in units of this many.
inline constexpr int kVocabUnit = 32;

// One rank's part of a model. Widths are padded with zero weights to what the ops need.
struct ModelShard {
  HeadShard heads;
  Range intermediate;
  Range vocab;
  int query_width = 0;
  int kv_width = 0;
  int intermediate_width = 0;
  int vocab_width = 0;

  int qkv_width() const { return query_width + 2 * kv_width; }
};

// Whole units that hold the range, and at least one.
int padded_width(Range range, int unit);

// Only the ids below `vocab_size` are shared out, so a target and a draft that were padded
// differently are cut at the same ids, and no padding id can ever be picked.
ModelShard shard_model(const ModelConfig& config, int vocab_size, int rank, int ranks);

}  // namespace outrider
