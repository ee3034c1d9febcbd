#pragma once

// E4M3, the 8-bit float of FP8 checkpoints: a sign, 4 bits of exponent with a bias of 7, and 3 of
// mantissa. It has subnormals and NaN, but no infinity.

#include <bit>
#include <cmath>
#include <cstdint>

namespace outrider {

inline constexpr float kFp8Max = 448;

inline float widen_fp8(uint8_t code) {
  const uint32_t magnitude = code & 0x7FU;
  float value = std::bit_cast<float>((magnitude << 20) + ((127 - 7) << 23));
  if (magnitude < 8) value = static_cast<float>(magnitude) * 0x1p-9F;
  if (magnitude == 0x7F) value = NAN;
  return code >= 0x80 ? -value : value;
}

// Rounds to nearest even, and saturates.
inline uint8_t narrow_to_fp8(float value) {
  const uint32_t sign = (std::bit_cast<uint32_t>(value) >> 24) & 0x80;
  const float magnitude = std::fabs(value);
  if (std::isnan(value)) return 0x7F;
  if (magnitude >= kFp8Max) return sign | 0x7E;
  // Floats just above 2^14 are 2^-9 apart, as E4M3's subnormals are: the sum rounds.
  if (magnitude < 0x1p-6F) return sign | (std::bit_cast<uint32_t>(magnitude + 0x1p14F) & 0xF);
  const uint32_t bits = std::bit_cast<uint32_t>(magnitude) - ((127 - 7) << 23);
  return sign | ((bits + 0x7FFFF + ((bits >> 20) & 1)) >> 20);
}

}  // namespace outrider
