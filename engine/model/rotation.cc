#include "engine/model/rotation.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace outrider {
namespace {

double llama3_kept_share(const RopeConfig& rope, double frequency) {
  const double turns = rope.original_max_positions * frequency / (2 * std::numbers::pi);
  return std::clamp((turns - rope.slow_turns) / (rope.fast_turns - rope.slow_turns), 0.0, 1.0);
}

// YaRN's blend is linear in the pair's index. Its bounds are those of Transformers.
double yarn_kept_share(const RopeConfig& rope, int pair, int head_dim) {
  const auto pair_with = [&](double turns) {
    const double frequency = 2 * std::numbers::pi * turns / rope.original_max_positions;
    return -0.5 * head_dim * std::log(frequency) / std::log(rope.theta);
  };
  const double fast = pair_with(rope.fast_turns);
  const double slow = pair_with(rope.slow_turns);
  const double first = std::max(rope.truncate ? std::floor(fast) : fast, 0.0);
  const double last = std::min(rope.truncate ? std::ceil(slow) : slow, head_dim - 1.0);
  return 1 - std::clamp((pair - first) / (last == first ? 0.001 : last - first), 0.0, 1.0);
}

// Radians per position.
double frequency_of(const RopeConfig& rope, int pair, int head_dim) {
  const double frequency = std::pow(rope.theta, -2.0 * pair / head_dim);
  double kept = 0;  // how far the pair escapes the slowing down
  if (rope.type == RopeConfig::Type::kLlama3) kept = llama3_kept_share(rope, frequency);
  if (rope.type == RopeConfig::Type::kYarn) kept = yarn_kept_share(rope, pair, head_dim);
  return frequency * std::lerp(1 / rope.factor, 1.0, kept);
}

MatrixBuffer make_rotation_table(Device& device, const RopeConfig& rope, int head_dim,
                                 int positions) {
  const int width = rope.rotated_dim(head_dim);
  const int pairs = width / 2;
  const int paired_dim = rope.type == RopeConfig::Type::kProportional ? head_dim : width;
  std::vector<float> frequencies(pairs);
  for (int pair = 0; pair < pairs; ++pair) {
    frequencies[pair] = static_cast<float>(frequency_of(rope, pair, paired_dim));
  }
  const auto gain = static_cast<float>(rope.attention_factor);
  MatrixBuffer table(device, DType::kFloat32, positions, width);
  std::vector<float> values(table.view().size());
  for (int position = 0; position < positions; ++position) {
    float* row = values.data() + static_cast<size_t>(position) * width;
    for (int pair = 0; pair < pairs; ++pair) {
      // In float32, as the models were trained.
      const float angle = static_cast<float>(position) * frequencies[pair];
      row[pair] = gain * std::cos(angle);
      row[pairs + pair] = gain * std::sin(angle);
    }
  }
  device.upload(table.view().data, values.data(), table.view().bytes());
  return table;
}

}  // namespace

std::vector<RotationTables::Kind> RotationTables::kinds_in(const ModelConfig& config) {
  std::vector<Kind> kinds;
  for (const LayerSpec& layer : config.layers) {
    if (!layer.attends()) continue;
    const Kind kind{config.rope_of(layer.attention()), layer.attention().head_dim};
    if (std::ranges::find(kinds, kind) == kinds.end()) kinds.push_back(kind);
  }
  return kinds;
}

RotationTables::RotationTables(Device& device, const ModelConfig& config, int positions)
    : kinds_(kinds_in(config)) {
  for (const Kind& kind : kinds_) {
    tables_.push_back(make_rotation_table(device, kind.rope, kind.head_dim, positions));
  }
}

size_t RotationTables::bytes(const ModelConfig& config, int positions) {
  size_t columns = 0;
  for (const Kind& kind : kinds_in(config)) columns += kind.rope.rotated_dim(kind.head_dim);
  return sizeof(float) * columns * positions;
}

Matrix RotationTables::of(const RopeConfig& rope, int head_dim) const {
  return tables_.at(std::ranges::find(kinds_, Kind{rope, head_dim}) - kinds_.begin()).view();
}

}  // namespace outrider
