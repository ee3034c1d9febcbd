#include "engine/draft/heads/head_reader.h"
#include "engine/model/families/family.h"

namespace outrider {
namespace {

// MiMo's names, but Qwen's wiring.
constexpr MtpLayout kSpeculatorsMtp{.first_layer = "mtp_layers.0.",
                                    .fc = "input_proj.weight",
                                    .hidden_norm = "hidden_layernorm.weight",
                                    .embedding_norm = "token_layernorm.weight",
                                    .final_norm = "final_layernorm.weight",
                                    .feeds_back_normed = true};

// Until here the decoder's config is that of the whole model.
void follow_layout(const MtpLayout& layout, HeadConfig& config) {
  config.taps = {config.target.layer_count()};
  config.decoder.layers = {config.decoder.layers.back()};
  config.hidden_first = layout.hidden_first;
  config.feeds_back_normed = layout.feeds_back_normed;
  config.blanks_first_embedding = layout.blanks_first_embedding;
  config.tensors = {.first_layer = std::string(layout.first_layer),
                    .fc = concat(layout.first_layer, layout.fc),
                    .hidden_norm = concat(layout.first_layer, layout.hidden_norm),
                    .embedding_norm = concat(layout.first_layer, layout.embedding_norm),
                    .final_norm = concat(layout.first_layer, layout.final_norm),
                    .head_rows = config.target.vocab_size};
}

}  // namespace

HeadConfig read_speculators_mtp_config(const HeadFolder& folder, const ModelConfig& target) {
  const ConfigField layers = folder.decoder();
  layers["model_type"].check(layers["model_type"].text() == "qwen3",
                             "only MTP layers of the type qwen3 are supported in this layout");
  HeadConfig config = read_common_config(folder, target);
  require_causal(layers);
  require_targets(layers["hidden_size"], config.decoder.hidden_size, target.hidden_size);
  require_targets(layers["num_hidden_layers"], config.decoder.layer_count(), target.layer_count());
  follow_layout(kSpeculatorsMtp, config);
  return config;
}

HeadConfig native_mtp_config(const ModelConfig& model, const ModelConfig& target) {
  const std::string file = model.folder / "config.json";
  const std::optional<MtpLayout>& layout = find_family(model.model_type)->mtp;
  require(layout.has_value(), file, ": a model of the type ", model.model_type,
          " has no MTP layers of its own");
  require(model.mtp_layers > 0, file, ": num_nextn_predict_layers is 0 or absent");
  require(model.hidden_size == target.hidden_size && model.vocab_size == target.vocab_size &&
              model.layer_count() == target.layer_count(),
          file, ": hidden_size, vocab_size and num_hidden_layers must be the target's");
  HeadConfig config{
      .method = DraftMethod::kMtp, .decoder = model, .layout = "native", .target = target};
  follow_layout(*layout, config);
  config.tensors.scope = layout->first_layer;
  return config;
}

}  // namespace outrider
