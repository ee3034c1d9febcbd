#include "engine/draft/heads/head_reader.h"

#include <algorithm>

namespace outrider {
namespace {

constexpr int kSpeculatorsDraftVocabulary = 32000;  // that package's default

bool mentions(const std::string& text, const char* word) {
  return text.find(word) != std::string::npos;
}

DraftMethod speculators_method(const ConfigField& type) {
  if (type.text() == "eagle3") return DraftMethod::kEagle3;
  if (type.text() == "dflash") return DraftMethod::kDflash;
  if (type.text() == "dspark") return DraftMethod::kDspark;
  if (type.text() == "mtp") return DraftMethod::kMtp;
  type.refuse("the supported types are eagle3, dflash, dspark and mtp");
}

// DeepSpec publishes DFlash as DSpark with neither of the extra heads.
DraftMethod deepspec_block_method(const ConfigField& root) {
  const bool has_extras =
      root["markov_rank"].number(0) > 0 || root["enable_confidence_head"].flag();
  return has_extras ? DraftMethod::kDspark : DraftMethod::kDflash;
}

// The EAGLE authors' config calls the head a LlamaForCausalLM, so only its tensors are sure to
// tell.
bool looks_like_eagle3(const HeadFolder& folder) {
  return folder.root["draft_vocab_size"].given() ||
         folder.has_tensor("midlayer.hidden_norm.weight") ||
         folder.has_tensor("layers.0.hidden_norm.weight");
}

const char* name_of(HeadLayout layout, DraftMethod method) {
  if (layout == HeadLayout::kSpeculators) return "speculators";
  if (layout == HeadLayout::kDeepSpec) return "DeepSpec";
  return method == DraftMethod::kEagle3 ? "original" : "z-lab";
}

}  // namespace

HeadFolder::HeadFolder(const std::string& folder, LoadFormat format)
    : root(ConfigField::read(folder)) {
  if (format != LoadFormat::kRandom) checkpoint.emplace(folder);
  const std::vector<ConfigField> architectures = root["architectures"].items();
  const std::string architecture = architectures.empty() ? "" : architectures.front().text();
  if (root["speculators_model_type"].given()) {
    layout = HeadLayout::kSpeculators;
    method = speculators_method(root["speculators_model_type"]);
  } else if (mentions(architecture, "DSpark")) {
    layout = HeadLayout::kDeepSpec;
    method = deepspec_block_method(root);
  } else if (mentions(architecture, "DFlash") || root["dflash_config"].given()) {
    for (const ConfigField& name : architectures) {
      name.check(name.text() == "DFlashDraftModel",
                 "DFlash 2 and other variants of DFlashDraftModel are not supported");
    }
    method = DraftMethod::kDflash;
  } else if (mentions(architecture, "Eagle3") || looks_like_eagle3(*this)) {
    if (root["target_layer_ids"].given()) layout = HeadLayout::kDeepSpec;
    method = DraftMethod::kEagle3;
  } else {
    require(!has_tensor("fc.weight"), folder, " has the tensor fc.weight but no hidden_norm, ",
            "like a head for EAGLE-1 or EAGLE-2, which are not supported");
    if (root["num_nextn_predict_layers"].number(0) > 0) method = DraftMethod::kMtp;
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

HeadConfig read_common_config(const HeadFolder& folder, const ModelConfig& target) {
  const bool is_speculators = folder.layout == HeadLayout::kSpeculators;
  HeadConfig config{.method = folder.method,
                    .decoder = read_decoder_config(folder.decoder(), is_speculators ? "qwen3" : ""),
                    .layout = name_of(folder.layout, folder.method),
                    .target = target};
  require_targets(folder.decoder()["vocab_size"], config.decoder.vocab_size, target.vocab_size);
  const ConfigField target_layers = folder.root["num_target_layers"];
  target_layers.check(target_layers.number(target.layer_count()) == target.layer_count(),
                      "the target has ", target.layer_count(), " layers");
  const bool reduced_by_default = is_speculators && folder.method != DraftMethod::kMtp;
  config.tensors.head_rows = folder.root["draft_vocab_size"].integer(
      1, target.vocab_size, reduced_by_default ? kSpeculatorsDraftVocabulary : target.vocab_size);
  return config;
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
