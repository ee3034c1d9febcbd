#pragma once

#include <string>
#include <vector>

#include "engine/model/model_shard.h"
#include "engine/model/weight_source.h"

namespace outrider {

struct LayerWeights {
  Matrix attention_norm;  // [1, hidden]
  Matrix qkv;             // [qkv_width, hidden]
  Matrix qkv_bias;        // optional [1, qkv_width]
  Matrix q_norm;          // optional [1, head_dim]
  Matrix k_norm;
  Matrix output;    // [hidden, query_width]
  Matrix mlp_norm;  // [1, hidden]
  Matrix gate_up;   // [2 * intermediate_width, hidden]
  Matrix down;      // [hidden, intermediate_width]
};

// One rank's shard of a decoder.
struct ModelWeights {
  Matrix embedding;  // [vocab_width, hidden]
  std::vector<LayerWeights> layers;
  Matrix final_norm;
  Matrix head;  // [vocab_width, hidden]
  bool head_is_embedding = false;
  size_t bytes = 0;
  std::vector<MatrixBuffer> memory;
};

// With no device, checks every tensor's name and shape and gives the size alone.
ModelWeights load_weights(const WeightOrigin& origin, const ModelConfig& config,
                          const ModelShard& shard, Device* device);

}  // namespace outrider
