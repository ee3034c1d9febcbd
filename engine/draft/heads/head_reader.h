#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/checkpoint/checkpoint.h"
#include "engine/checkpoint/config_field.h"
#include "engine/draft/heads/head_config.h"

namespace outrider {

// Whose conventions a checkpoint follows. kAuthors is EAGLE's, z-lab's or the model maker's. The
// block heads of SpecForge and AngelSlim follow z-lab's.
enum class HeadLayout : uint8_t { kAuthors, kSpeculators, kDeepSpec };

// A drafter's folder, and what kind it turned out to be.
struct HeadFolder {
  HeadFolder(const std::string& folder, LoadFormat format);

  bool has_tensor(const std::string& name) const;
  // The object that describes the head's own layers.
  ConfigField decoder() const;
  // A block head's setting: from dflash_config if it is there, or else from the top level.
  ConfigField block_option(const std::string& key) const;
  bool is_assistant() const;  // Gemma 4's
  bool is_dflash2() const;
  // The class of DeepSpec and SpecForge. Without its extra heads, its method is DFlash.
  bool is_dspark_class() const;

  ConfigField root;
  std::optional<Checkpoint> checkpoint;  // absent for random weights
  std::string architecture;              // the first that the config names, if any
  DraftMethod method = DraftMethod::kDraftModel;
  HeadLayout layout = HeadLayout::kAuthors;
};

// One for each kind of head. They leave default_drafts to the caller.
HeadConfig read_eagle3_config(const HeadFolder& folder, const ModelConfig& target);
HeadConfig read_assistant_config(const HeadFolder& folder, const ModelConfig& target);
HeadConfig read_block_config(const HeadFolder& folder, const ModelConfig& target);
HeadConfig read_speculators_mtp_config(const HeadFolder& folder, const ModelConfig& target);
HeadConfig native_mtp_config(const ModelConfig& model, const ModelConfig& target,
                             LoadFormat format);

// What follows is shared by those readers.

// Reads the layers and the vocabulary, and checks the vocabulary against the target's.
HeadConfig read_common_config(const HeadFolder& folder, const ModelConfig& target);

// Gives the sliding layers their window. Returns which layers layer_types, or Qwen's older keys,
// name as sliding; vLLM's use_swa makes all layers slide without naming any.
std::vector<bool> read_windows(const HeadFolder& folder, ModelConfig& decoder);

// Refuses a size that is not the target's. `field` is where `size` came from.
void require_targets(const ConfigField& field, int size, int targets_size);

// What a layer's number stands for in a list of taps.
enum class TapNumbering : uint8_t { kLayerInput, kLayerOutput };

// The taps that `ids` lists, or `fallback` if it is not given.
std::vector<int> read_taps(const ConfigField& ids, TapNumbering numbering, int target_layers,
                           const std::vector<int>& fallback = {});

// The taps of EAGLE-3, and the default of the speculators package for every method.
std::vector<int> low_middle_high_taps(int target_layers);

}  // namespace outrider
