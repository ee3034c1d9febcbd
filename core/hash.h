#pragma once

#include <cstdint>

#include "core/portable.h"

namespace outrider {

// Scrambles a counter into bits that look random (the SplitMix64 finaliser). For made-up data,
// not for sampling.
OUTRIDER_PORTABLE constexpr uint64_t mix_bits(uint64_t counter) {
  uint64_t bits = counter + 0x9E3779B97F4A7C15;
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
  return bits ^ (bits >> 31);
}

// The high bits as a value in [-1, 1).
OUTRIDER_PORTABLE constexpr float signed_unit(uint64_t bits) {
  return static_cast<float>(static_cast<int32_t>(bits >> 40)) * 0x1p-23F - 1;
}

}  // namespace outrider
