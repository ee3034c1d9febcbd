#include "engine/draft/heads/head_reader.h"

namespace outrider {
namespace {

std::vector<int> read_eagle3_taps(const HeadFolder& folder, int target_layers) {
  if (folder.layout == HeadLayout::kDeepSpec) {
    return read_taps(folder.root["target_layer_ids"], TapNumbering::kLayerOutput, target_layers);
  }
  // Under eagle_config the key is SGLang's, which numbers outputs.
  const std::string key = "eagle_aux_hidden_state_layer_ids";
  const ConfigField nested = folder.root["eagle_config"][key];
  if (nested.given() && !folder.root[key].given()) {
    return read_taps(nested, TapNumbering::kLayerOutput, target_layers);
  }
  return read_taps(folder.root[key], TapNumbering::kLayerInput, target_layers,
                   low_middle_high_taps(target_layers));
}

void read_flags(const ConfigField& root, HeadConfig& config) {
  for (const ConfigField& place : {root, root["eagle_config"]}) {
    const ConfigField uses_taps = place["use_aux_hidden_state"];
    uses_taps.check(uses_taps.flag(true), "a head that reads only the last layer is not supported");
  }
  config.residual_is_normed = root["norm_before_residual"].flag();
  config.feeds_back_normed = root["norm_output"].flag();
  config.tensors.joined_taps_norm =
      root["eagle_config"]["norm_before_fc"].flag(root["norm_before_fc"].flag());
  config.tensors.tap_norms = root["fc_norm"].flag();
  root["fc_norm"].check(!config.tensors.tap_norms || !config.tensors.joined_taps_norm,
                        "it excludes norm_before_fc");
}

// The authors' code builds the same layer whatever model_type says, so the tensors decide.
void follow_original_layout(const HeadFolder& folder, HeadConfig& config) {
  if (!folder.checkpoint) return;
  std::string& layer = config.tensors.first_layer;
  if (!folder.has_tensor(layer + "hidden_norm.weight")) layer = "midlayer.";
  for (LayerSpec& spec : config.decoder.layers) {
    spec.attention().qk_norm = folder.has_tensor(layer + "self_attn.q_norm.weight");
    spec.attention().qkv_bias = folder.has_tensor(layer + "self_attn.q_proj.bias");
    spec.attention().output_bias = folder.has_tensor(layer + "self_attn.o_proj.bias");
  }
}

}  // namespace

HeadConfig read_eagle3_config(const HeadFolder& folder, const ModelConfig& target) {
  HeadConfig config = read_common_config(folder, target);
  require_causal(folder.decoder());
  const ConfigField tap_width = folder.root["target_hidden_size"].given()
                                    ? folder.root["target_hidden_size"]
                                    : folder.decoder()["hidden_size"];
  require_targets(tap_width, tap_width.integer(1, INT32_MAX, config.decoder.hidden_size),
                  target.hidden_size);
  read_windows(folder, config.decoder);
  read_flags(folder.root, config);
  config.taps = read_eagle3_taps(folder, target.layer_count());
  if (folder.layout == HeadLayout::kAuthors) follow_original_layout(folder, config);

  HeadTensors& tensors = config.tensors;
  tensors.hidden_norm = tensors.first_layer + "hidden_norm.weight";
  tensors.embedding_norm = tensors.first_layer + "input_layernorm.weight";
  const bool can_borrow = config.decoder.hidden_size == target.hidden_size;
  tensors.embedding = tensors.head = can_borrow ? Ownership::kOwnIfStored : Ownership::kOwn;
  return config;
}

}  // namespace outrider
