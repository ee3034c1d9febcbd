#include "engine/draft/heads/head_config.h"

#include <algorithm>

#include "engine/checkpoint/formats/quantization_config.h"
#include "engine/draft/heads/head_reader.h"

namespace outrider {
namespace {

// Only the speculators layout suggests a number.
std::optional<int> suggested_drafts(const ConfigField& root) {
  const ConfigField config = root["speculators_config"];
  for (const ConfigField& proposal : config["proposal_methods"].items()) {
    const std::string type = proposal["proposal_type"].text();
    if (config["default_proposal_method"].text(type) == type &&
        proposal["speculative_tokens"].given()) {
      return proposal["speculative_tokens"].integer(1, INT32_MAX);
    }
  }
  return std::nullopt;
}

HeadConfig read_by_method(const HeadFolder& folder, const std::string& path,
                          const ModelConfig& target, LoadFormat format) {
  if (folder.method == DraftMethod::kEagle3) return read_eagle3_config(folder, target);
  if (folder.method == DraftMethod::kDflash || folder.method == DraftMethod::kDspark) {
    return read_block_config(folder, target);
  }
  if (folder.is_assistant()) return read_assistant_config(folder, target);
  if (folder.layout == HeadLayout::kSpeculators) return read_speculators_mtp_config(folder, target);
  return native_mtp_config(read_model_config(path), target, format);
}

}  // namespace

DraftMethod detect_draft_method(const std::string& folder, LoadFormat format) {
  return HeadFolder(folder, format).method;
}

HeadConfig read_head_config(const SpeculationOptions& speculation, const ModelConfig& target,
                            LoadFormat format) {
  const bool wants_mtp = speculation.method == DraftMethod::kMtp;
  const std::string& path = speculation.model_folder;
  const HeadFolder folder(path, format);
  require(wants_mtp || folder.method != DraftMethod::kDraftModel, path,
          " holds an ordinary language model, not a head that reads the target's hidden states");
  HeadConfig config = read_by_method(folder, path, target, format);
  config.taps_after_final_norm |=
      config.method == DraftMethod::kMtp && speculation.mtp_after_final_norm;
  config.target_is_quantized = read_quantization_config(target.folder).is_quantized();

  const bool is_block = config.block_rows > 0;
  const int most = is_block ? std::min(config.block_drafts(), kMaxDrafts) : kMaxDrafts;
  config.default_drafts =
      std::min(most, suggested_drafts(folder.root).value_or(is_block ? most : kDefaultDrafts));
  return config;
}

}  // namespace outrider
