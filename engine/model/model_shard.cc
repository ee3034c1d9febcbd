#include "engine/model/model_shard.h"

#include <algorithm>

#include "core/error.h"

namespace outrider {

int padded_width(Range range, int unit) { return std::max(unit, round_up(range.size(), unit)); }

ModelShard shard_model(const ModelConfig& config, int vocab_size, int rank, int ranks) {
  require(config.vocab_size >= vocab_size, "vocab_size is ", config.vocab_size,
          ", but the target uses ", vocab_size, " token ids");
  const Range vocab = shard_range(vocab_size, rank, ranks, kVocabUnit);
  return {rank, ranks, vocab, padded_width(vocab, kVocabUnit)};
}

}  // namespace outrider
