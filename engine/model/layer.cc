#include "engine/model/layer.h"

#include "engine/model/blocks/attention.h"
#include "engine/model/blocks/delta_net.h"
#include "engine/model/blocks/experts.h"
#include "engine/model/blocks/mlp.h"

namespace outrider {

Layer load_layer(const LayerSpec& spec, const ShardLoader& loader, const std::string& prefix) {
  const int hidden = loader.config.hidden_size;
  const Matrix norm = loader.vector(prefix + "input_layernorm.weight", hidden);
  Layer layer = load_layer_without_norm(spec, loader, prefix, hidden);
  layer.mixer_norm = norm;
  return layer;
}

Layer load_layer_without_norm(const LayerSpec& spec, const ShardLoader& loader,
                              const std::string& prefix, int inputs) {
  Layer layer;
  if (spec.attends()) {
    layer.mixer = std::make_unique<Attention>(spec.attention(), loader, prefix, inputs);
  } else {
    layer.mixer = std::make_unique<DeltaNet>(std::get<DeltaNetSpec>(spec.mixer), loader, prefix);
  }
  layer.feed_forward_norm =
      loader.vector(prefix + "post_attention_layernorm.weight", loader.config.hidden_size);
  if (const auto* experts = std::get_if<ExpertsSpec>(&spec.feed_forward)) {
    layer.feed_forward = std::make_unique<Experts>(*experts, loader, prefix);
  } else {
    layer.feed_forward =
        std::make_unique<Mlp>(std::get<MlpSpec>(spec.feed_forward), loader, prefix);
  }
  return layer;
}

}  // namespace outrider
