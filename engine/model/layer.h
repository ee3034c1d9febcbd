#pragma once

#include <array>
#include <memory>

#include "engine/model/blocks/block.h"
#include "engine/model/shard_loader.h"

namespace outrider {

// One rank's part of a LayerSpec.
struct Layer {
  Matrix mixer_norm;  // [1, hidden]; absent where the layer's input is made some other way
  std::unique_ptr<Mixer> mixer;
  Matrix feed_forward_norm;
  std::unique_ptr<FeedForward> feed_forward;

  std::array<Block*, 2> blocks() const { return {mixer.get(), feed_forward.get()}; }
};

Layer load_layer(const LayerSpec& spec, const ShardLoader& loader, const std::string& prefix);
// Without the mixer's norm, for rows of `inputs` values.
Layer load_layer_without_norm(const LayerSpec& spec, const ShardLoader& loader,
                              const std::string& prefix, int inputs);

}  // namespace outrider
