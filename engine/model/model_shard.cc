#include "engine/model/model_shard.h"

#include <algorithm>

#include "core/error.h"
#include "engine/ops/ops.h"

namespace outrider {
int padded_width(Range range, int unit) { return std::max(unit, round_up(range.size(), unit)); }

ModelShard shard_model(const ModelConfig& config, int vocab_size, int rank, int ranks) {
  require(config.vocab_size >= vocab_size, "vocab_size is ", config.vocab_size,
          ", but the target uses ", vocab_size, " token ids");
  ModelShard shard{.heads = shard_heads(config.query_heads, config.kv_heads, rank, ranks),
                   .intermediate = shard_range(config.intermediate_size, rank, ranks, kColumnUnit),
                   .vocab = shard_range(vocab_size, rank, ranks, kVocabUnit)};
  shard.query_width = shard.heads.query.size() * config.head_dim;
  shard.kv_width = shard.heads.kv.size() * config.head_dim;
  shard.intermediate_width = padded_width(shard.intermediate, kColumnUnit);
  shard.vocab_width = padded_width(shard.vocab, kVocabUnit);
  return shard;
}

}  // namespace outrider
