#pragma once

#include "engine/model/description.h"

namespace outrider {

// Reads folder/config.json. What the forward pass cannot honour is refused by file and key.
ModelConfig read_model_config(const std::filesystem::path& folder);

// The part of that which describes the layers, from any object of a config, for drafters. It
// gives no layer a sliding window, which each maker of draft heads spells in its own way.
ModelConfig read_decoder_config(const ConfigField& root, const std::string& default_type);
void require_causal(const ConfigField& root);
// For each layer, whether layer_types gives it a sliding window. Empty without that key.
std::vector<bool> read_sliding_layers(const ConfigField& root, int layers);

}  // namespace outrider
