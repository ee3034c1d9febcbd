#pragma once

#include "engine/draft/heads/head_config.h"
#include "engine/model/layer.h"

namespace outrider {

// Wraps a layer's attention and MLP in DFlash 2's convolutions, which it loads from under `prefix`.
// The layer's passes must then be whole blocks. Context rows bypass the convolutions.
void add_convolutions(Layer& layer, const HeadConfig& config, const ShardLoader& loader,
                      const std::string& prefix);

}  // namespace outrider
