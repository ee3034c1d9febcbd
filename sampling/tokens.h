#pragma once

// The units in which the passes walk a row, and the integers by which they order logits.

#include <cmath>
#include <cstring>
#include <limits>

#include "core/portable.h"
#include "sampling/sampler.h"

namespace outrider {

inline constexpr float kInfinity = std::numeric_limits<float>::infinity();
inline constexpr float kLowestLogit = std::numeric_limits<float>::lowest();

// A quad is a run of token ids that starts at a multiple of its size, as a group is (sampler.h).
inline constexpr int kQuadSize = 4;
inline constexpr int kQuadsPerGroup = kGroupSize / kQuadSize;

// One value for each token of a quad: the widest load that a GPU thread can make.
struct alignas(16) Quad {
  float values[kQuadSize];

  OUTRIDER_PORTABLE float& operator[](int i) { return values[i]; }
  OUTRIDER_PORTABLE float operator[](int i) const { return values[i]; }
};

// quad[place] for a place known only at run time, which as an index would spill a GPU's registers.
template <class T>
OUTRIDER_PORTABLE T element(const T (&quad)[kQuadSize], int place) {
  if (place < 2) return place == 0 ? quad[0] : quad[1];
  return place == 2 ? quad[2] : quad[3];
}

// The groups that hold a shard's tokens.
OUTRIDER_PORTABLE constexpr Range groups_of(Range shard) {
  if (shard.size() == 0) return {};
  return {shard.begin / kGroupSize, ceil_div(shard.end, kGroupSize)};
}

template <class T>
OUTRIDER_PORTABLE constexpr T larger(T a, T b) {
  return b > a ? b : a;
}

template <class T>
OUTRIDER_PORTABLE constexpr T smaller(T a, T b) {
  return b < a ? b : a;
}

// A number's place among all floats, in ascending order. Both zeros have the same.
OUTRIDER_PORTABLE uint32_t ordinal_of(float value) {
  const float canonical = value + 0.0F;
  uint32_t bits = 0;
  memcpy(&bits, &canonical, sizeof bits);
  return (bits >> 31) != 0 ? ~bits : bits | 0x80000000U;
}

OUTRIDER_PORTABLE float float_at(uint32_t ordinal) {
  const uint32_t bits = (ordinal >> 31) != 0 ? ordinal & 0x7FFFFFFFU : ~ordinal;
  float value = 0;
  memcpy(&value, &bits, sizeof value);
  return value;
}

// A value and its token in one integer, which is larger for a larger value and then for a smaller
// id. Zero stands for no token.
using Standing = uint64_t;

OUTRIDER_PORTABLE Standing standing_of(float value, TokenId token) {
  return Standing{ordinal_of(value)} << 32 | ~static_cast<uint32_t>(token);
}

OUTRIDER_PORTABLE TokenId token_of(Standing standing) {
  return static_cast<TokenId>(~static_cast<uint32_t>(standing));
}

OUTRIDER_PORTABLE float value_of(Standing standing) {
  return standing == 0 ? -kInfinity : float_at(static_cast<uint32_t>(standing >> 32));
}

}  // namespace outrider
