#include <algorithm>
#include <cmath>

#include "engine/checkpoint/quoted_name.h"
#include "engine/draft/heads/head_reader.h"
#include "engine/model/families/family.h"
#include "engine/ops/ops.h"
#include "sampling/controls.h"

namespace outrider {
namespace {

constexpr int kMaxBlockRows = 64;
constexpr int kMaxCodebookRank = 1 << 14;
constexpr int kSpeculatorsBlockRows = 8;  // that package's defaults
constexpr int kSpeculatorsMarkovRank = 256;
constexpr ConvolutionSpec kSpeculatorsConvolution{.taps = 2, .group_size = 16};
constexpr SelectorSpec kSpeculatorsSelector{.top_k = 16, .rank = 256};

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

bool is_among(const std::string& key, std::initializer_list<std::string_view> keys) {
  return std::ranges::find(keys, key) != keys.end();
}

// Whether a key of dflash_config is read, or has a value that asks for nothing.
bool is_honoured(const HeadFolder& folder, const std::string& key) {
  const ConfigField value = folder.root["dflash_config"][key];
  if (!value.given()) return true;
  if (key == "use_aux_hidden_state") return value.flag();
  if (key == "shift_label") return !value.flag();
  if (key == "pure_draft_prefix_len") return value.number() == 0;
  if (key == "projector_type") return value.text() == "dspark";
  if (key == "attention_mode") return is_among(value.text(), {"gqa", "mha"});
  if (key == "output_multiplier") return folder.is_dflash2() || value.number() == 1;
  if (is_among(key, {"conv_kernel_size", "conv_group_size", "selector_rank", "selector_top_k"})) {
    return folder.is_dflash2();
  }
  if (is_among(key, {"markov_rank", "markov_head_type", "enable_confidence_head",
                     "confidence_head_with_markov", "confidence_head_alpha"})) {
    return folder.is_dspark_class();
  }
  return is_among(
      key, {"block_size", "mask_token_id", "target_layer_ids", "sample_from_anchor", "causal",
            "use_swa", "swa_window_size", "input_embedding_scale", "final_logit_softcapping"});
}

float read_scale(const ConfigField& field, float fallback = 1) {
  const double scale = field.number(fallback);
  field.check(scale >= 1e-6 && scale <= 1e6, "expected from 1e-6 to 1e6");
  return static_cast<float>(scale);
}

// DFlash's variants announce themselves with further keys in dflash_config.
void read_zlab_keys(const HeadFolder& folder, HeadConfig& config) {
  const ConfigField options = folder.root["dflash_config"];
  for (const std::string& key : options.keys()) {
    options.check(is_honoured(folder, key), "its key ", quoted_name(key),
                  " asks for a variant of DFlash that is not supported");
  }
  const bool from_anchor = folder.block_option("sample_from_anchor").flag(folder.is_dspark_class());
  config.first_draft_row = from_anchor ? 0 : 1;
  read_block(folder.block_option("block_size"), std::nullopt, folder.block_option("mask_token_id"),
             config);
  const int target_layers = config.target.layer_count();
  config.taps =
      read_taps(folder.block_option("target_layer_ids"), TapNumbering::kLayerOutput, target_layers,
                default_zlab_taps(config.decoder.layer_count(), target_layers));
  // z-lab's heads for Gemma take its embedding with its scale, and their configs do not say so.
  const bool takes_targets_scale =
      config.layout == "z-lab" && config.target.model_type.starts_with("gemma");
  config.decoder.embedding_scale =
      read_scale(folder.block_option("input_embedding_scale"),
                 takes_targets_scale ? config.target.embedding_scale : 1);
  if (!folder.is_dflash2()) {
    config.decoder.logit_soft_cap = read_soft_cap(folder.block_option("final_logit_softcapping"));
  }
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

// Within the block, a sliding layer is causal and a full one is not, unless a key says otherwise.
void read_attention_masks(const HeadFolder& folder, ModelConfig& decoder) {
  const std::vector<bool> sliding = read_windows(folder, decoder);
  const bool is_speculators = folder.layout == HeadLayout::kSpeculators;
  const bool sliding_is_causal =
      !folder.root["sliding_window_non_causal"].flag(is_speculators && folder.is_dflash2());
  for (int index = 0; index < decoder.layer_count(); ++index) {
    decoder.layers[index].attention().causal = folder.decoder()["is_causal"].flag(
        folder.block_option("causal").flag(sliding[index] && sliding_is_causal));
  }
}

int read_rank(const ConfigField& field, int least, std::optional<int> fallback) {
  const int rank = field.integer(least, kMaxCodebookRank, fallback);
  field.check(rank % kColumnUnit == 0, "expected a multiple of ", kColumnUnit);
  return rank;
}

void read_dspark_heads(const HeadFolder& folder, HeadTensors& tensors) {
  const bool on_by_default = folder.layout == HeadLayout::kSpeculators;
  tensors.markov_rank =
      read_rank(folder.block_option("markov_rank"), 0, on_by_default ? kSpeculatorsMarkovRank : 0);
  const ConfigField type = folder.block_option("markov_head_type");
  type.check(tensors.markov_rank == 0 || type.text("vanilla") == "vanilla",
             "only the vanilla Markov head is supported");
  const bool is_trained = folder.block_option("confidence_head_alpha").number(0) > 0;
  tensors.confidence =
      folder.block_option("enable_confidence_head").flag(on_by_default || is_trained);
  const ConfigField with_markov = folder.block_option("confidence_head_with_markov");
  tensors.confidence_reads_markov = tensors.confidence && with_markov.flag(on_by_default);
  with_markov.check(!tensors.confidence_reads_markov || tensors.markov_rank > 0,
                    "it needs a markov_rank above 0");
}

void read_dflash2_keys(const HeadFolder& folder, HeadConfig& config) {
  const auto fallback = [&](int value) {
    return folder.layout == HeadLayout::kSpeculators ? std::optional(value) : std::nullopt;
  };
  const int hidden = config.decoder.hidden_size;
  const ConfigField group = folder.block_option("conv_group_size");
  config.convolution = {
      .taps = folder.block_option("conv_kernel_size")
                  .integer(1, config.block_rows, fallback(kSpeculatorsConvolution.taps)),
      .group_size = group.integer(1, hidden, fallback(kSpeculatorsConvolution.group_size))};
  group.check(hidden % config.convolution.group_size == 0, "it must divide hidden_size, ", hidden);

  config.selector = {.top_k = folder.block_option("selector_top_k")
                                  .integer(1, kMaxListedTopK, fallback(kSpeculatorsSelector.top_k)),
                     .rank = read_rank(folder.block_option("selector_rank"), kColumnUnit,
                                       fallback(kSpeculatorsSelector.rank)),
                     .logit_scale = read_scale(folder.block_option("output_multiplier")),
                     .soft_cap = read_soft_cap(folder.block_option("final_logit_softcapping"))};
  folder.root["draft_vocab_size"].check(config.tensors.head_rows == config.target.vocab_size,
                                        "DFlash 2 needs the target's whole vocabulary");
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
  read_attention_masks(folder, config.decoder);
  // Every layout builds Qwen3's layer, whatever model_type says.
  for (LayerSpec& layer : config.decoder.layers) {
    layer.attention().qk_norm = true;
    layer.attention().qkv_bias = layer.attention().output_bias = layers["attention_bias"].flag();
  }

  if (folder.layout == HeadLayout::kAuthors) read_zlab_keys(folder, config);
  if (folder.layout == HeadLayout::kSpeculators) read_speculators_keys(root, config);
  if (folder.layout == HeadLayout::kDeepSpec) read_deepspec_keys(root, config);
  if (config.tensors.head_rows < target.vocab_size) config.tensors.head = Ownership::kOwn;
  if (config.method == DraftMethod::kDspark) read_dspark_heads(folder, config.tensors);
  if (folder.is_dflash2()) read_dflash2_keys(folder, config);
  return config;
}

}  // namespace outrider
