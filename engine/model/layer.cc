#include "engine/model/layer.h"

#include "engine/model/blocks/attention.h"
#include "engine/model/blocks/delta_net.h"
#include "engine/model/blocks/embedding_gate.h"
#include "engine/model/blocks/experts.h"
#include "engine/model/blocks/mlp.h"

namespace outrider {

std::vector<Block*> Layer::blocks() const {
  std::vector<Block*> all{mixer.get(), feed_forward.get(), parallel_experts.get(),
                          embedding_gate.get()};
  std::erase(all, nullptr);
  return all;
}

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
  const auto norm = [&](const char* name) {
    return loader.vector(concat(prefix, name, "_layernorm.weight"), loader.config.hidden_size);
  };
  layer.feed_forward_norm = norm(spec.post_norms ? "pre_feedforward" : "post_attention");
  if (spec.post_norms) {
    layer.mixer_post_norm = norm("post_attention");
    layer.feed_forward_post_norm = norm("post_feedforward");
    layer.scale = loader.source.read_number(prefix + "layer_scalar").value_or(1);
  }
  if (const auto* experts = std::get_if<ExpertsSpec>(&spec.feed_forward)) {
    layer.feed_forward = std::make_unique<Experts>(*experts, loader, prefix);
  } else {
    layer.feed_forward =
        std::make_unique<Mlp>(std::get<MlpSpec>(spec.feed_forward), loader, prefix);
  }
  if (spec.parallel_experts) {
    layer.parallel_experts = std::make_unique<ParallelExperts>(*spec.parallel_experts, loader,
                                                               prefix, *layer.feed_forward);
  }
  return layer;
}

void add_embedding_gate(Layer& layer, int index, const ShardLoader& loader,
                        const std::string& prefix) {
  layer.embedding_gate = std::make_unique<EmbeddingGate>(loader, prefix, index);
  layer.embedding_post_norm =
      loader.vector(prefix + "post_per_layer_input_norm.weight", loader.config.hidden_size);
}

}  // namespace outrider
