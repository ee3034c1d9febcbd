#pragma once

#include <optional>

#include "engine/draft/heads/head_config.h"
#include "engine/model/layer.h"

namespace outrider {

struct SelectorWeights {
  Matrix projection;    // [rank, hidden]
  Matrix predecessors;  // [the target's vocab_size or more, rank], by target id
  Matrix successors;    // [vocab_width, rank]
};

struct AssistantWeights {
  Weight post_projection;  // [target hidden, hidden]
  // With ordered embeddings:
  Matrix centroids;                 // [clusters, hidden]
  std::vector<int32_t> cluster_of;  // for each token of this rank's shard
};

// One rank's shard of a draft head. Its layers, embedding and LM head are cut like the target's.
// The rest is small, and whole on every rank. `head` is always the LM head. Any matrix may be
// absent where the method has none.
struct HeadWeights {
  std::vector<Matrix> tap_norms;  // [1, target hidden] for each tap, or none
  Matrix joined_taps_norm;        // [1, taps * target hidden]
  Weight fc;                      // [hidden, taps * target hidden]; for MTP two taps wide
  Matrix hidden_norm;             // [1, hidden] norms the feature, or a block head's context
  Matrix embedding_norm;          // [1, hidden] chain heads only
  Matrix embedding;               // [vocab_width, hidden]; absent to borrow the target's
  // [1, hidden] block heads only. The mask token is often a padding id, which no shard holds.
  Matrix mask_embedding;
  // EAGLE-3's first layer has no mixer_norm, and its input is 2 * hidden wide.
  std::vector<Layer> layers;
  Matrix final_norm;

  Weight head;                       // [head rows, hidden]; absent to borrow the target's
  bool borrows_head_in_fp8 = false;  // through a copy that the caller makes, counted in `bytes`
  // With a reduced vocabulary: the target id of each of the LM head's rows, which are those whose
  // ids lie in this rank's shard (maybe none), padded with zero rows to a multiple of 32, at least
  // 32.
  std::optional<std::vector<TokenId>> head_ids;

  Matrix markov_in;          // [the target's vocab_size or more, rank], by target id
  Matrix markov_out;         // [head rows, rank]
  Matrix confidence_hidden;  // [kColumnUnit, hidden]; rows after the first are zero
  Matrix confidence_markov;  // [kColumnUnit, rank]; the same
  float confidence_bias = 0;
  SelectorWeights selector;
  AssistantWeights assistant;

  size_t bytes = 0;
  std::vector<Memory> memory;
};

// `shard` is shard_model(config.decoder, ...). With no device, checks every tensor's name and shape
// and gives the sizes alone: then a matrix that exists has rows but no data.
HeadWeights load_head_weights(const WeightOrigin& origin, const HeadConfig& config,
                              const ModelShard& shard, Device* device);

}  // namespace outrider
