#include "engine/model/weights.h"

#include "engine/model/families/family.h"

namespace outrider {
namespace {

size_t gemm_bytes(const ModelWeights& model, bool one_row) {
  size_t bytes = model.head.bytes();
  for (const Layer& layer : model.layers) {
    for (const Block* block : layer.blocks()) {
      for (const Weight& weight : block->weights()) {
        const bool sparse = one_row && weight.experts > 0;
        bytes +=
            sparse ? weight.bytes() / weight.experts * block->experts_per_row() : weight.bytes();
      }
    }
  }
  return bytes;
}

}  // namespace

size_t ModelWeights::one_row_bytes() const { return gemm_bytes(*this, true); }
size_t ModelWeights::all_rows_bytes() const { return gemm_bytes(*this, false); }

ModelWeights load_weights(const WeightOrigin& origin, const ModelConfig& config,
                          const ModelShard& shard, Device* device) {
  WeightSource source(origin, device);
  const ShardLoader loader{config, shard, source};

  const std::string embedding = embedding_name(config, source);
  const std::string prefix = decoder_prefix(source);
  ModelWeights weights;
  weights.head_is_embedding =
      config.tied_embeddings && (embedding == kHeadName || !source.has(kHeadName));
  weights.embedding = source.load(loader.embedding(embedding));
  for (int layer = 0; layer < config.layer_count(); ++layer) {
    const std::string own = concat(prefix, "layers.", layer, ".");
    weights.layers.push_back(load_layer(config.layers[layer], loader, own));
    if (config.layer_embedding_width > 0)
      add_embedding_gate(weights.layers.back(), layer, loader, own);
  }
  weights.final_norm = loader.vector(prefix + "norm.weight", config.hidden_size);
  const int first_row = shard.whole_embedding ? shard.vocab.begin : 0;
  weights.head = weights.head_is_embedding ? weights.embedding.slice(first_row, shard.vocab_width)
                                           : source.load_as_stored(loader.vocabulary(kHeadName));
  const Family& family = *find_family(config.model_type);
  if (family.mtp) source.skip(family.mtp->all_layers);
  for (const std::string_view tower : family.other_towers) source.skip(tower);
  source.require_all_used();

  weights.bytes = source.bytes();
  weights.formats = source.describe_formats();
  weights.memory = source.release();
  if (device != nullptr) device->synchronize();
  return weights;
}

}  // namespace outrider
