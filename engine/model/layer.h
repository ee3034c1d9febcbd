#pragma once

#include <memory>
#include <vector>

#include "engine/model/blocks/parallel_experts.h"
#include "engine/model/shard_loader.h"

namespace outrider {

// One rank's part of a LayerSpec.
struct Layer {
  Matrix mixer_norm;  // [1, hidden]; absent where the layer's input is made some other way
  std::unique_ptr<Mixer> mixer;
  Matrix feed_forward_norm;
  std::unique_ptr<FeedForward> feed_forward;
  // The rest is optional.
  Matrix mixer_post_norm;
  Matrix feed_forward_post_norm;
  std::unique_ptr<ParallelExperts> parallel_experts;
  std::unique_ptr<FeedForward> embedding_gate;
  Matrix embedding_post_norm;
  float scale = 1;  // of the stream, at the layer's end

  std::vector<Block*> blocks() const;
};

Layer load_layer(const LayerSpec& spec, const ShardLoader& loader, const std::string& prefix);
// Without the mixer's norm, for rows of `inputs` values.
Layer load_layer_without_norm(const LayerSpec& spec, const ShardLoader& loader,
                              const std::string& prefix, int inputs);
// For a model with per-layer embeddings.
void add_embedding_gate(Layer& layer, int index, const ShardLoader& loader,
                        const std::string& prefix);

}  // namespace outrider
