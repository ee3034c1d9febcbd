#include "engine/draft/heads/head_reader.h"

#include <algorithm>

namespace outrider {
namespace {

constexpr int kSpeculatorsDraftVocabulary = 32000;  // that package's default
constexpr int kQwenFirstSlidingLayer = 28;          // Transformers' defaults
constexpr int kQwenWindow = 4096;

bool mentions(const std::string& text, const char* word) {
  return text.find(word) != std::string::npos;
}

DraftMethod speculators_method(const ConfigField& type) {
  if (type.text() == "eagle3") return DraftMethod::kEagle3;
  if (type.text() == "dflash" || type.text() == "dflash2") return DraftMethod::kDflash;
  if (type.text() == "dspark") return DraftMethod::kDspark;
  if (type.text() == "mtp") return DraftMethod::kMtp;
  type.refuse("the supported types are eagle3, dflash, dflash2, dspark and mtp");
}

// DeepSpec publishes DFlash as DSpark with neither of the extra heads.
DraftMethod dspark_class_method(const HeadFolder& folder) {
  const bool has_extras = folder.block_option("markov_rank").number(0) > 0 ||
                          folder.block_option("enable_confidence_head").flag() ||
                          folder.block_option("confidence_head_alpha").number(0) > 0;
  return has_extras ? DraftMethod::kDspark : DraftMethod::kDflash;
}

void require_known_dflash(const ConfigField& architecture) {
  const std::string name = architecture.text();
  architecture.check(
      name == "DFlashDraftModel" || name == "DFlash2DraftModel" || name == "QwenDFlashDraftModel",
      "the supported kinds of DFlash are DFlashDraftModel, DFlash2DraftModel and "
      "QwenDFlashDraftModel");
}

bool names_mtp_layers(const ConfigField& model) {
  return model["num_nextn_predict_layers"].number(0) > 0 ||
         model["mtp_num_hidden_layers"].number(0) > 0;
}

// The EAGLE authors' config calls the head a LlamaForCausalLM, so only its tensors are sure to
// tell.
bool looks_like_eagle3(const HeadFolder& folder) {
  return folder.root["draft_vocab_size"].given() ||
         folder.has_tensor("midlayer.hidden_norm.weight") ||
         folder.has_tensor("layers.0.hidden_norm.weight");
}

const char* layout_name(const HeadFolder& folder) {
  if (folder.layout == HeadLayout::kSpeculators) return "speculators";
  if (folder.layout == HeadLayout::kDeepSpec) return "DeepSpec";
  if (folder.method == DraftMethod::kEagle3) return "original";
  if (folder.is_dspark_class()) return "SpecForge";
  return folder.architecture == "QwenDFlashDraftModel" ? "AngelSlim" : "z-lab";
}

}  // namespace

HeadFolder::HeadFolder(const std::string& folder, LoadFormat format)
    : root(ConfigField::read(folder)) {
  if (format != LoadFormat::kRandom) checkpoint.emplace(folder);
  const std::vector<ConfigField> architectures = root["architectures"].items();
  if (!architectures.empty()) architecture = architectures.front().text();
  if (root["speculators_model_type"].given()) {
    layout = HeadLayout::kSpeculators;
    method = speculators_method(root["speculators_model_type"]);
  } else if (is_assistant()) {
    method = DraftMethod::kMtp;
  } else if (is_dspark_class()) {
    if (!root["dflash_config"].given()) layout = HeadLayout::kDeepSpec;
    method = dspark_class_method(*this);
  } else if (mentions(architecture, "DFlash") || root["dflash_config"].given()) {
    for (const ConfigField& name : architectures) require_known_dflash(name);
    method = DraftMethod::kDflash;
  } else if (mentions(architecture, "Eagle3") || looks_like_eagle3(*this)) {
    if (root["target_layer_ids"].given()) layout = HeadLayout::kDeepSpec;
    method = DraftMethod::kEagle3;
  } else {
    require(!has_tensor("fc.weight"), folder, " has the tensor fc.weight but no hidden_norm, ",
            "like a head for EAGLE-1 or EAGLE-2, which are not supported");
    if (names_mtp_layers(root) || names_mtp_layers(root["text_config"])) method = DraftMethod::kMtp;
  }
}

bool HeadFolder::has_tensor(const std::string& name) const {
  return checkpoint && checkpoint->tensors().contains(name);
}

ConfigField HeadFolder::decoder() const {
  if (layout != HeadLayout::kSpeculators) return root;
  ConfigField nested = root["transformer_layer_config"];
  nested.check(nested.given(), "expected an object");
  return nested;
}

ConfigField HeadFolder::block_option(const std::string& key) const {
  const ConfigField nested = root["dflash_config"][key];
  const bool belongs_there = root["dflash_config"].given() && !root[key].given();
  return nested.given() || belongs_there ? nested : root[key];
}

bool HeadFolder::is_assistant() const {
  const std::string type = root["model_type"].text();
  return type == "gemma4_assistant" || type == "gemma4_unified_assistant";
}

bool HeadFolder::is_dflash2() const {
  return layout == HeadLayout::kSpeculators ? root["speculators_model_type"].text() == "dflash2"
                                            : architecture == "DFlash2DraftModel";
}

bool HeadFolder::is_dspark_class() const { return mentions(architecture, "DSpark"); }

HeadConfig read_common_config(const HeadFolder& folder, const ModelConfig& target) {
  const bool is_speculators = folder.layout == HeadLayout::kSpeculators;
  const bool is_qwen3_by_default = is_speculators || folder.method != DraftMethod::kEagle3;
  HeadConfig config{
      .method = folder.method,
      .decoder = read_decoder_config(folder.decoder(), is_qwen3_by_default ? "qwen3" : ""),
      .window_is_anchored = is_speculators,
      .layout = layout_name(folder),
      .target = target};
  folder.decoder()["model_type"].check(
      folder.method == DraftMethod::kMtp || !config.decoder.is_recurrent(),
      "a draft head's own layers must all be attention layers");
  folder.decoder()["model_type"].check(
      !config.decoder.layers.front().post_norms,
      "of the heads with Gemma's layers, only its assistant is supported");
  require_targets(folder.decoder()["vocab_size"], config.decoder.vocab_size, target.vocab_size);
  const ConfigField target_layers = folder.root["num_target_layers"];
  target_layers.check(target_layers.number(target.layer_count()) == target.layer_count(),
                      "the target has ", target.layer_count(), " layers");
  const bool reduced_by_default = is_speculators && folder.method != DraftMethod::kMtp;
  config.tensors.head_rows = folder.root["draft_vocab_size"].integer(
      1, target.vocab_size, reduced_by_default ? kSpeculatorsDraftVocabulary : target.vocab_size);
  return config;
}

std::vector<bool> read_windows(const HeadFolder& folder, ModelConfig& decoder) {
  const ConfigField layers = folder.decoder();
  std::vector<bool> listed = read_sliding_layers(layers, decoder.layer_count());
  while (listed.size() < decoder.layers.size()) {
    const auto index = static_cast<int>(listed.size());
    listed.push_back(layers["use_sliding_window"].flag() &&
                     index >= layers["max_window_layers"].number(kQwenFirstSlidingLayer));
  }
  const bool all_slide =
      folder.block_option("use_swa").flag() && std::ranges::count(listed, true) == 0;
  const ConfigField own_size = folder.block_option("swa_window_size");
  const ConfigField size = own_size.given() ? own_size : layers["sliding_window"];
  for (int index = 0; index < decoder.layer_count(); ++index) {
    if (!listed[index] && !all_slide) continue;
    decoder.layers[index].attention().window =
        size.absent() ? kQwenWindow : size.integer(1, kMaxModelPositions);
  }
  return listed;
}

void require_targets(const ConfigField& field, int size, int targets_size) {
  field.check(size == targets_size, "the target's is ", targets_size,
              ", so this drafter was made for another model");
}

// Transformers gives the last layer's output only after the final norm, so a head that numbers
// outputs could mean either state by it.
std::vector<int> read_taps(const ConfigField& ids, TapNumbering numbering, int target_layers,
                           const std::vector<int>& fallback) {
  const int shift = numbering == TapNumbering::kLayerOutput ? 1 : 0;
  const int deepest = target_layers - shift;
  std::vector<int> taps = ids.given() ? std::vector<int>() : fallback;
  for (const ConfigField& id : ids.items()) {
    id.check(id.number() + shift <= deepest, "a target of ", target_layers,
             " layers can be tapped up to ", deepest - shift);
    taps.push_back(id.integer(-shift, deepest - shift) + shift);
  }
  ids.check(!taps.empty(), "expected a list of the target's layers");
  const bool ascends = std::ranges::adjacent_find(taps, std::greater_equal<>()) == taps.end();
  ids.check(ascends || !ids.given(), "expected distinct layers in ascending order");
  ids.check(ascends && taps.front() >= 0 && taps.back() <= deepest,
            "the default layers do not suit a target of only ", target_layers);
  return taps;
}

std::vector<int> low_middle_high_taps(int target_layers) {
  return {2, target_layers / 2, target_layers - 3};
}

}  // namespace outrider
