#pragma once

#include "sampling/tokens.h"

namespace outrider {

struct PhiloxWords {
  uint32_t words[4];
};

// Philox4x32-10, from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3" (2011).
OUTRIDER_PORTABLE PhiloxWords philox(PhiloxWords counter, uint64_t key) {
  auto key_low = static_cast<uint32_t>(key);
  auto key_high = static_cast<uint32_t>(key >> 32);
  for (int round = 0; round < 10; ++round) {
    const uint64_t a = uint64_t{0xD2511F53} * counter.words[0];
    const uint64_t b = uint64_t{0xCD9E8D57} * counter.words[2];
    counter = {
        static_cast<uint32_t>(b >> 32) ^ counter.words[1] ^ key_low, static_cast<uint32_t>(b),
        static_cast<uint32_t>(a >> 32) ^ counter.words[3] ^ key_high, static_cast<uint32_t>(a)};
    key_low += 0x9E3779B9;
    key_high += 0xBB67AE85;
  }
  return counter;
}

// What noise is for. Different purposes are independent.
enum class Purpose : uint8_t {
  kToken,  // the coupled rule's, shared by draft and target; the rest are the ratio rule's
  kDraft,
  kAcceptance,
  kCorrection,
  kBonus,
};

inline constexpr float kLowestGumbel = -3;  // no Exp(1) variate here reaches e^3

// Turns an Exp(1) variate into a Gumbel variate.
OUTRIDER_PORTABLE float gumbel_of(float exponential) { return -logf(exponential); }

// The smallest variate of a group, and the token that has it.
struct GroupNoise {
  float least = 0;
  TokenId owner = 0;
};

// An independent Exp(1) variate for every token id, as a pure function of the fields.
//
// The smallest of n such variates is Exp(1) / n, belongs to any token with equal chance, and leaves
// the others that much plus a fresh Exp(1). Drawing them in that order changes nothing in their
// distribution, and one draw bounds a whole group, so most groups need no more.
struct Noise {
  uint64_t seed = 0;
  uint32_t choice = 0;
  int32_t position = 0;
  uint8_t past_anchor = 0;  // under the ratio rule, how far the position is from the step's first
  Purpose purpose = Purpose::kToken;

  OUTRIDER_PORTABLE Noise with(Purpose other) const {
    return {seed, choice, position, past_anchor, other};
  }

  // Takes 64 bits, since the least variates decide how far the distribution's tail reaches.
  OUTRIDER_PORTABLE GroupNoise of_group(int group) const {
    const PhiloxWords bits = draw(kGroupLevel, group);
    return {exponential(static_cast<float>(wide(bits) | 1) * 0x1p-64F) / kGroupSize,
            group * kGroupSize + static_cast<int>(bits.words[2] % kGroupSize)};
  }

  OUTRIDER_PORTABLE Quad of_quad(TokenId first, GroupNoise group) const {
    const PhiloxWords bits = draw(kQuadLevel, first / kQuadSize);
    Quad variates;
    for (int i = 0; i < kQuadSize; ++i) variates[i] = variate(first + i, group, bits.words[i]);
    return variates;
  }

  OUTRIDER_PORTABLE float of_token(TokenId token) const {
    const PhiloxWords bits = draw(kQuadLevel, token / kQuadSize);
    return variate(token, of_group(token / kGroupSize), element(bits.words, token % kQuadSize));
  }

  // One variate in [0, 1).
  OUTRIDER_PORTABLE double uniform() const {
    return static_cast<double>(wide(draw(kUniformLevel, 0)) >> 11) * 0x1p-53;
  }

 private:
  enum Level : uint8_t { kGroupLevel, kQuadLevel, kUniformLevel };

  OUTRIDER_PORTABLE PhiloxWords draw(Level level, int index) const {
    const uint32_t kind = past_anchor << 16 | static_cast<uint32_t>(purpose) << 8 | level;
    return philox({static_cast<uint32_t>(index), static_cast<uint32_t>(position), choice, kind},
                  seed);
  }

  OUTRIDER_PORTABLE static float variate(TokenId token, GroupNoise group, uint32_t bits) {
    const float excess = exponential((static_cast<float>(bits) + 0.5F) * 0x1p-32F);
    return token == group.owner ? group.least : group.least + excess;
  }

  OUTRIDER_PORTABLE static uint64_t wide(const PhiloxWords& bits) {
    return uint64_t{bits.words[0]} << 32 | bits.words[1];
  }

  // Finite and positive for any `uniform` in (0, 1], and as fine as a float near 0.
  OUTRIDER_PORTABLE static float exponential(float uniform) {
    return -log1pf(-smaller(uniform, 1 - 0x1p-24F));
  }
};

}  // namespace outrider
