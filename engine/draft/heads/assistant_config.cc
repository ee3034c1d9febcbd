#include "engine/draft/heads/head_reader.h"
#include "engine/model/families/family.h"

namespace outrider {
namespace {

void read_targets_kv(const ConfigField& layers, HeadConfig& config) {
  const int count = config.decoder.layer_count();
  const ConfigField sharers = layers["num_kv_shared_layers"];
  sharers.check(sharers.number(0) == 0 || sharers.number() == count,
                "all of an assistant's layers read the target's keys and values");
  for (int index = 0; index < count; ++index) {
    AttentionSpec& attention = config.decoder.layers[index].attention();
    attention.kv_source = find_kv_source(config.target.layers, attention);
    if (!attention.kv_source) {
      layers.refuse("its layer ", index, " reads ", attention.kv_heads, " KV heads of size ",
                    attention.head_dim, ", which the target's ",
                    attention.window > 0 ? "sliding" : "full",
                    " layers lack, so this drafter was made for another model");
    }
    // The target keeps nothing behind its own window.
    attention.window =
        std::min(attention.window, config.target.layers[*attention.kv_source].attention().window);
  }
}

ClusterSpec read_clusters(const ConfigField& root, int vocab_size) {
  const int count = read_width(root["num_centroids"], vocab_size, 2048);
  root["num_centroids"].check(vocab_size % count == 0, "it must divide vocab_size, ", vocab_size);
  return {count, root["centroid_intermediate_top_k"].integer(1, count, 32)};
}

}  // namespace

HeadConfig read_assistant_config(const HeadFolder& folder, const ModelConfig& target) {
  const ConfigField& root = folder.root;
  const ConfigField layers = root["text_config"];
  layers.check(layers.given(), "expected an object");
  const bool is_unified = root["model_type"].text() == "gemma4_unified_assistant";
  HeadConfig config{
      .method = DraftMethod::kMtp,
      .decoder = read_decoder_config(layers, is_unified ? "gemma4_unified" : "gemma4"),
      .taps = {target.layer_count()},
      .taps_after_final_norm = true,
      .is_assistant = true,
      .layout = "Gemma 4 assistant",
      .tensors = {.first_layer = "model.layers.0.",
                  .layers = "model.layers.",
                  .fc = "pre_projection.weight",
                  .hidden_norm = "",
                  .final_norm = "model.norm.weight",
                  .head = Ownership::kOwn,
                  .head_rows = target.vocab_size},
      .target = target};
  ModelConfig& decoder = config.decoder;
  layers["model_type"].check(decoder.layers.front().post_norms, "expected a type of Gemma 4");
  layers["hidden_size_per_layer_input"].check(decoder.layer_embedding_width == 0,
                                              "an assistant has no per-layer embeddings");
  const ConfigField backbone = root["backbone_hidden_size"];
  require_targets(backbone, backbone.integer(1, INT32_MAX, is_unified ? 3840 : 1536),
                  target.hidden_size);
  require_targets(layers["vocab_size"], decoder.vocab_size, target.vocab_size);
  read_targets_kv(layers, config);
  decoder.embedding_scale = 1;  // its stream starts from pre_projection
  decoder.tied_embeddings = root["tie_word_embeddings"].flag(true);
  if (root["use_ordered_embeddings"].flag())
    config.clusters = read_clusters(root, target.vocab_size);
  return config;
}

}  // namespace outrider
