#include "engine/model/rotation.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace outrider {
namespace {

// Radians per position.
double frequency_of(const RopeConfig& rope, int pair, int head_dim) {
  const double frequency = std::pow(rope.theta, -2.0 * pair / head_dim);
  if (rope.type == RopeConfig::Type::kDefault) return frequency;
  // Llama 3 slows down the pairs that turned only a few times within the original context, keeps
  // those that turned often, and blends in between.
  const double turns = rope.original_max_positions * frequency / (2 * std::numbers::pi);
  const double kept = std::clamp(
      (turns - rope.low_freq_factor) / (rope.high_freq_factor - rope.low_freq_factor), 0.0, 1.0);
  return frequency * std::lerp(1 / rope.factor, 1.0, kept);
}

}  // namespace

MatrixBuffer make_rotation_table(Device& device, const RopeConfig& rope, int head_dim,
                                 int positions) {
  const int pairs = head_dim / 2;
  std::vector<float> frequencies(pairs);
  for (int pair = 0; pair < pairs; ++pair) {
    frequencies[pair] = static_cast<float>(frequency_of(rope, pair, head_dim));
  }
  MatrixBuffer table(device, DType::kFloat32, positions, head_dim);
  std::vector<float> values(table.view().size());
  for (int position = 0; position < positions; ++position) {
    float* row = values.data() + static_cast<size_t>(position) * head_dim;
    for (int pair = 0; pair < pairs; ++pair) {
      // In float32, as the models were trained.
      const float angle = static_cast<float>(position) * frequencies[pair];
      row[pair] = std::cos(angle);
      row[pairs + pair] = std::sin(angle);
    }
  }
  device.upload(table.view().data, values.data(), table.view().bytes());
  return table;
}

}  // namespace outrider
