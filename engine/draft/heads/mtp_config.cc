#include "engine/draft/heads/head_reader.h"
#include "engine/model/mtp_family.h"

namespace outrider {
namespace {

// MiMo's names, but Qwen's wiring.
constexpr MtpFamily kSpeculatorsMtp{.model_type = "qwen3",
                                    .first_layer = "mtp_layers.0.",
                                    .fc = "input_proj.weight",
                                    .hidden_norm = "hidden_layernorm.weight",
                                    .embedding_norm = "token_layernorm.weight",
                                    .final_norm = "final_layernorm.weight",
                                    .feeds_back_normed = true};

// Until here the decoder's config is that of the whole model.
void follow_family(const MtpFamily& family, HeadConfig& config) {
  config.taps = {config.target.layers};
  config.decoder.layers = 1;
  config.hidden_first = family.hidden_first;
  config.feeds_back_normed = family.feeds_back_normed;
  config.blanks_first_embedding = family.blanks_first_embedding;
  config.tensors = {.first_layer = std::string(family.first_layer),
                    .fc = concat(family.first_layer, family.fc),
                    .hidden_norm = concat(family.first_layer, family.hidden_norm),
                    .embedding_norm = concat(family.first_layer, family.embedding_norm),
                    .final_norm = concat(family.first_layer, family.final_norm),
                    .head_rows = config.target.vocab_size};
}

}  // namespace

HeadConfig read_speculators_mtp_config(const HeadFolder& folder, const ModelConfig& target) {
  const ConfigField layers = folder.decoder();
  layers["model_type"].check(layers["model_type"].text() == kSpeculatorsMtp.model_type,
                             "only MTP layers of the type qwen3 are supported in this layout");
  HeadConfig config = read_common_config(folder, target);
  require_causal(layers);
  require_targets(layers["hidden_size"], config.decoder.hidden_size, target.hidden_size);
  require_targets(layers["num_hidden_layers"], config.decoder.layers, target.layers);
  follow_family(kSpeculatorsMtp, config);
  return config;
}

HeadConfig native_mtp_config(const ModelConfig& model, const ModelConfig& target) {
  const std::string file = model.folder / "config.json";
  const MtpFamily* family = find_mtp_family(model.model_type);
  require(family != nullptr, file, ": a model of the type ", model.model_type,
          " has no MTP layers of its own");
  require(model.mtp_layers > 0, file, ": num_nextn_predict_layers is 0 or absent");
  require(model.hidden_size == target.hidden_size && model.vocab_size == target.vocab_size &&
              model.layers == target.layers,
          file, ": hidden_size, vocab_size and num_hidden_layers must be the target's");
  HeadConfig config{
      .method = DraftMethod::kMtp, .decoder = model, .layout = "native", .target = target};
  follow_family(*family, config);
  config.tensors.scope = family->first_layer;
  return config;
}

}  // namespace outrider
