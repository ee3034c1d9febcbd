#include "engine/checkpoint/weight_source.h"
#include "engine/draft/heads/head_reader.h"
#include "engine/model/families/family.h"

namespace outrider {
namespace {

// MiMo's names, but Qwen's wiring.
constexpr MtpLayout kSpeculatorsMtp{.first_layer = "mtp_layers.0.",
                                    .fc = "mtp_layers.0.input_proj.weight",
                                    .hidden_norm = "mtp_layers.0.hidden_layernorm.weight",
                                    .embedding_norm = "mtp_layers.0.token_layernorm.weight",
                                    .final_norm = "mtp_layers.0.final_layernorm.weight",
                                    .feeds_back_normed = true};

// Until here the decoder's config is that of the whole model.
void follow_layout(const MtpLayout& layout, HeadConfig& config) {
  config.taps = {config.target.layer_count()};
  std::vector<LayerSpec>& layers = config.decoder.layers;
  std::erase_if(layers, [](const LayerSpec& layer) { return !layer.attends(); });
  layers = {layers.back()};
  config.taps_after_final_norm = layout.reads_normed;
  config.hidden_first = layout.hidden_first;
  config.feeds_back_normed = layout.feeds_back_normed;
  config.blanks_first_embedding = layout.blanks_first_embedding;
  config.tensors = {.first_layer = std::string(layout.first_layer),
                    .fc = std::string(layout.fc),
                    .hidden_norm = std::string(layout.hidden_norm),
                    .embedding_norm = std::string(layout.embedding_norm),
                    .final_norm = std::string(layout.final_norm),
                    .head_rows = config.target.vocab_size};
}

}  // namespace

HeadConfig read_speculators_mtp_config(const HeadFolder& folder, const ModelConfig& target) {
  const ConfigField layers = folder.decoder();
  const std::string type = layers["model_type"].text();
  const bool is_hybrid =
      type == "qwen3_5_text" || type == "qwen3_5_moe_text" || type == "qwen3_next";
  layers["model_type"].check(
      type == "qwen3" || is_hybrid,
      "the supported types of MTP layer in this layout are qwen3, qwen3_next, "
      "qwen3_5_text and qwen3_5_moe_text");
  HeadConfig config = read_common_config(folder, target);
  require_causal(layers);
  require_targets(layers["hidden_size"], config.decoder.hidden_size, target.hidden_size);
  require_targets(layers["num_hidden_layers"], config.decoder.layer_count(), target.layer_count());
  follow_layout(kSpeculatorsMtp, config);
  config.taps_after_final_norm = is_hybrid;  // as the native layer that it was converted from
  return config;
}

bool has_native_mtp(const ModelConfig& model, LoadFormat format) {
  const std::optional<MtpLayout>& layout = find_family(model.model_type)->mtp;
  if (!layout) return false;
  if (format == LoadFormat::kRandom) return model.mtp_layers > 0;
  return WeightSource({model.folder}, nullptr).has(std::string(layout->fc));
}

HeadConfig native_mtp_config(const ModelConfig& model, const ModelConfig& target,
                             LoadFormat format) {
  const std::string file = model.folder / "config.json";
  const std::optional<MtpLayout>& layout = find_family(model.model_type)->mtp;
  require(layout.has_value(), file, ": a model of the type ", model.model_type,
          " has no MTP layers of its own");
  require(
      model.hidden_size == target.hidden_size && model.vocab_size == target.vocab_size &&
          model.layer_count() == target.layer_count(),
      file, ": hidden_size, vocab_size and num_hidden_layers must be the target's",
      model.is_recurrent()
          ? " for its MTP layer to draft, and a model with recurrent layers cannot be a draft model"
          : "");
  require(has_native_mtp(model, format),
          format == LoadFormat::kRandom
              ? file + ": num_nextn_predict_layers is 0 or absent, and so is mtp_num_hidden_layers"
              : concat(model.folder.string(), " has no tensor ", layout->fc,
                       ": it was saved without its MTP layer"));
  HeadConfig config{
      .method = DraftMethod::kMtp, .decoder = model, .layout = "native", .target = target};
  follow_layout(*layout, config);
  config.tensors.scope = model.mtp_layers > 1 ? layout->first_layer : layout->all_layers;
  return config;
}

}  // namespace outrider
