#pragma once

#include <vector>

#include "engine/model/layer.h"

namespace outrider {

// One rank's shard of a decoder.
struct ModelWeights {
  Matrix embedding;  // [vocab_width, hidden]
  std::vector<Layer> layers;
  Matrix final_norm;
  Weight head;  // [vocab_width, hidden]
  bool head_is_embedding = false;
  size_t bytes = 0;
  std::string formats;  // as WeightSource::describe_formats()
  std::vector<Memory> memory;

  // What a pass reads of them if it has only one row, and if it wakes every expert.
  size_t one_row_bytes() const;
  size_t all_rows_bytes() const;
};

// With no device, checks every tensor's name and shape and gives the size alone.
ModelWeights load_weights(const WeightOrigin& origin, const ModelConfig& config,
                          const ModelShard& shard, Device* device);

}  // namespace outrider
