#pragma once

#include <limits>

namespace outrider {

// The activation of a gated MLP, in one form for all its kinds:
//   g = min(gate, limit), u = clamp(up, -limit, limit)
//   out = g * sigmoid(g * (slope + cubic * g^2)) * (u + up_offset)
// The defaults give SwiGLU. NaN stays NaN.
struct Gating {
  float slope = 1;
  float cubic = 0;
  float limit = std::numeric_limits<float>::infinity();
  float up_offset = 0;

  bool operator==(const Gating&) const = default;
};

// GELU's tanh approximation, since 1 + tanh(x) is 2 * sigmoid(2x).
inline constexpr Gating kGeglu{.slope = 1.5957691216F, .cubic = 1.5957691216F * 0.044715F};

}  // namespace outrider
