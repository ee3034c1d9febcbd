#pragma once

#include <cstdint>

namespace outrider {

class ConfigField;

// Far above any published model.
inline constexpr int kMaxModelPositions = 1 << 26;

struct RopeConfig {
  // kProportional has a whole head's pairs and frequencies, of which only the first pairs turn.
  enum class Type : uint8_t { kDefault, kLinear, kLlama3, kYarn, kProportional };

  Type type = Type::kDefault;
  double theta = 10000;
  double rotated_share = 1;        // of a head's elements
  double factor = 1;               // by which scaling slows a pair down
  int original_max_positions = 0;  // the context before scaling
  // Llama 3 and YaRN go by how often a pair turns within the original context. They slow down the
  // pairs below the first count, keep those above the second, and blend in between.
  double slow_turns = 1;
  double fast_turns = 4;
  // For kYarn.
  bool truncate = true;         // the blend begins and ends at whole pairs
  double attention_factor = 1;  // multiplies queries and keys

  int rotated_dim(int head_dim) const {
    const int elements = static_cast<int>(head_dim * rotated_share);
    return type == Type::kProportional ? elements / 2 * 2 : elements;
  }
  bool operator==(const RopeConfig&) const = default;
};

// `root` is the object that holds max_position_embeddings, whose value is `max_positions`.
// Only a family whose `default_share` is below 1 may rotate part of a head.
RopeConfig read_rope_config(const ConfigField& root, int max_positions, double default_theta,
                            double default_share);
// One layer type's entry in rope_parameters.
RopeConfig read_layer_rope_config(const ConfigField& parameters);

}  // namespace outrider
