#include <cmath>

#include "engine/checkpoint/quoted_name.h"
#include "engine/draft/heads/head_reader.h"
#include "engine/ops/ops.h"

namespace outrider {
namespace {

constexpr int kMaxBlockRows = 64;
constexpr int kMaxMarkovRank = 1 << 14;
constexpr int kSpeculatorsBlockRows = 8;  // that package's defaults
constexpr int kSpeculatorsMarkovRank = 256;

// Spread from the output of layer 1 to that of layer L - 3. Halves round to even, as in Python.
std::vector<int> default_zlab_taps(int layers, int target_layers) {
  if (layers == 1) return {target_layers / 2 + 1};
  std::vector<int> taps(layers);
  for (int i = 0; i < layers; ++i) {
    taps[i] = 1 + static_cast<int>(std::nearbyint(1 + i * (target_layers - 4.0) / (layers - 1)));
  }
  return taps;
}

void read_block(const ConfigField& rows, std::optional<int> default_rows, const ConfigField& mask,
                HeadConfig& config) {
  config.block_rows = rows.integer(config.first_draft_row + 1, kMaxBlockRows, default_rows);
  config.mask_token = mask.integer(0, config.target.vocab_size - 1);
}

// DFlash's variants announce themselves with further keys here.
void refuse_variants(const ConfigField& options) {
  options["causal"].check(!options["causal"].flag(), "causal blocks are not supported");
  for (const std::string& key : options.keys()) {
    options.check(key == "block_size" || key == "mask_token_id" || key == "target_layer_ids" ||
                      key == "causal" || (key == "use_aux_hidden_state" && options[key].flag(true)),
                  "its key ", quoted_name(key),
                  " asks for a variant of DFlash that is not supported");
  }
}

void read_zlab_keys(const ConfigField& root, HeadConfig& config) {
  const ConfigField options = root["dflash_config"];
  refuse_variants(options);
  config.first_draft_row = 1;
  read_block((root["block_size"].given() ? root : options)["block_size"], std::nullopt,
             options["mask_token_id"], config);
  const int target_layers = config.target.layer_count();
  config.taps = read_taps(options["target_layer_ids"], TapNumbering::kLayerOutput, target_layers,
                          default_zlab_taps(config.decoder.layer_count(), target_layers));
}

void read_speculators_keys(const ConfigField& root, HeadConfig& config) {
  const bool from_anchor = root["sample_from_anchor"].flag(config.method == DraftMethod::kDspark);
  config.first_draft_row = from_anchor ? 0 : 1;
  read_block(root["block_size"], kSpeculatorsBlockRows, root["mask_token_id"], config);
  config.taps =
      read_taps(root["aux_hidden_state_layer_ids"], TapNumbering::kLayerInput,
                config.target.layer_count(), low_middle_high_taps(config.target.layer_count()));
}

void read_deepspec_keys(const ConfigField& root, HeadConfig& config) {
  read_block(root["block_size"], std::nullopt, root["mask_token_id"], config);
  config.taps =
      read_taps(root["target_layer_ids"], TapNumbering::kLayerOutput, config.target.layer_count());
  config.tensors.embedding = config.tensors.head = Ownership::kOwnIfStored;
}

void read_dspark_heads(const ConfigField& root, bool on_by_default, HeadTensors& tensors) {
  const ConfigField rank = root["markov_rank"];
  tensors.markov_rank = rank.integer(0, kMaxMarkovRank, on_by_default ? kSpeculatorsMarkovRank : 0);
  rank.check(tensors.markov_rank % kColumnUnit == 0, "expected a multiple of ", kColumnUnit);
  const ConfigField type = root["markov_head_type"];
  type.check(tensors.markov_rank == 0 || type.text("vanilla") == "vanilla",
             "only the vanilla Markov head is supported");
  tensors.confidence = root["enable_confidence_head"].flag(on_by_default);
  const ConfigField with_markov = root["confidence_head_with_markov"];
  tensors.confidence_reads_markov = tensors.confidence && with_markov.flag(on_by_default);
  with_markov.check(!tensors.confidence_reads_markov || tensors.markov_rank > 0,
                    "it needs a markov_rank above 0");
}

}  // namespace

HeadConfig read_block_config(const HeadFolder& folder, const ModelConfig& target) {
  HeadConfig config = read_common_config(folder, target);
  const ConfigField& root = folder.root;
  const ConfigField layers = folder.decoder();
  require_targets(layers["hidden_size"], config.decoder.hidden_size, target.hidden_size);
  const ConfigField tap_width = root["target_hidden_size"];
  require_targets(tap_width, tap_width.integer(1, INT32_MAX, target.hidden_size),
                  target.hidden_size);
  layers["is_causal"].check(!layers["is_causal"].flag(), "causal blocks are not supported");
  // Every layout builds Qwen3's layer, whatever model_type says.
  for (LayerSpec& layer : config.decoder.layers) {
    layer.attention().qk_norm = true;
    layer.attention().qkv_bias = false;
  }

  if (folder.layout == HeadLayout::kAuthors) read_zlab_keys(root, config);
  if (folder.layout == HeadLayout::kSpeculators) read_speculators_keys(root, config);
  if (folder.layout == HeadLayout::kDeepSpec) read_deepspec_keys(root, config);
  if (config.tensors.head_rows < target.vocab_size) config.tensors.head = Ownership::kOwn;
  if (config.method == DraftMethod::kDspark) {
    read_dspark_heads(root, folder.layout == HeadLayout::kSpeculators, config.tensors);
  }
  return config;
}

}  // namespace outrider
