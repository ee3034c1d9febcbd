#pragma once

#include <optional>

#include "distributed/communicator.h"
#include "engine/checkpoint/weight_source.h"
#include "engine/model/model_shard.h"
#include "engine/ops/ops.h"

namespace outrider {

// What one rank computes with.
struct Backend {
  Device& device;
  Communicator& communicator;
  Ops& ops;
};

// A model, and the most that it will be asked to do.
struct ModelSpec {
  WeightOrigin origin;
  ModelConfig config;
  int vocab_size = 0;  // the ids in use
  int max_positions = 0;
  int max_rows = 0;
  int max_logit_rows = 0;
  std::optional<int> max_completed_rows;  // if the other rows only store keys and values
  bool has_context_passes = false;        // see Pass::context_only
  int max_slots = 1;
  int max_decode_rows = 1;  // of one sequence
  bool replicates_embedding = false;
  bool has_fp8_kv = false;
  bool holds_logits = false;  // LayerStack::scratch() has room for max_logit_rows of them

  int completed_rows() const { return max_completed_rows.value_or(max_rows); }
  ModelShard shard(int rank, int ranks) const {
    ModelShard own = shard_model(config, vocab_size, rank, ranks);
    if (replicates_embedding) own.whole_embedding = {0, vocab_size};
    return own;
  }
  ModelShard shard(const Communicator& ranks) const { return shard(ranks.rank(), ranks.size()); }
};

}  // namespace outrider
