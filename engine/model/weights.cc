#include "engine/model/weights.h"

#include "engine/model/decoder_layout.h"
#include "engine/model/mtp_family.h"

namespace outrider {

ModelWeights load_weights(const WeightOrigin& origin, const ModelConfig& config,
                          const ModelShard& shard, Device* device) {
  WeightSource source(origin, device);
  DecoderLayout layout(config, shard, source);

  const std::string embedding = embedding_name(config, source);
  ModelWeights weights;
  weights.head_is_embedding =
      config.tied_embeddings && (embedding == kHeadName || !source.has(kHeadName));
  weights.embedding = layout.vocabulary(embedding);
  for (int layer = 0; layer < config.layers; ++layer) {
    weights.layers.push_back(layout.layer(concat("model.layers.", layer, ".")));
  }
  weights.final_norm = layout.vector("model.norm.weight", config.hidden_size);
  weights.head = weights.head_is_embedding ? weights.embedding : layout.vocabulary(kHeadName);
  if (const MtpFamily* family = find_mtp_family(config.model_type)) source.skip(family->all_layers);
  source.require_all_used();

  weights.bytes = source.bytes();
  weights.memory = source.release();
  if (device != nullptr) device->synchronize();
  return weights;
}

}  // namespace outrider
