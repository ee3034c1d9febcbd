#pragma once

#include "sampling/tokens.h"

namespace outrider {

// A request's penalty and bias state for one token, in one 32-bit word. Most tokens' marks are
// zero.
struct Mark {
  static constexpr uint32_t kMaxCount = (1U << 19) - 1;

  uint32_t count : 19;  // in the committed reply
  uint32_t in_prompt : 1;
  uint32_t stops : 1;
  uint32_t bias : 11;  // index into the request's biases, whose first is 0
  static_assert(kMaxLogitBiases < 1 << 11);

  OUTRIDER_PORTABLE void count_one_more() {
    if (count < kMaxCount) ++count;
  }
};

struct alignas(16) MarkQuad {
  Mark marks[kQuadSize];

  OUTRIDER_PORTABLE bool any() const {
    uint32_t words[kQuadSize];
    memcpy(words, marks, sizeof words);
    return (words[0] | words[1] | words[2] | words[3]) != 0;
  }
};

// A request's marks, for every token of the groups that its shard touches.
struct Marks {
  MarkQuad* quads = nullptr;
  TokenId first = 0;

  OUTRIDER_PORTABLE MarkQuad& quad_of(TokenId token) const {
    return quads[static_cast<uint32_t>(token - first) / kQuadSize];
  }
  OUTRIDER_PORTABLE Mark& operator[](TokenId token) const {
    return quad_of(token).marks[token % kQuadSize];
  }
};

// Divisors are kept as inverses: a division is slow code to inline at every read.
struct SoftCap {
  float limit = 0;  // 0 for none
  float inverse = 0;

  static SoftCap at(float limit) { return {limit, limit > 0 ? 1 / limit : 0}; }

  OUTRIDER_PORTABLE bool applies() const { return limit > 0; }
  // Infinities stay, so that a masked token remains masked.
  OUTRIDER_PORTABLE float apply(float logit) const {
    return fabsf(logit) == kInfinity ? logit : limit * tanhf(logit * inverse);
  }
};

struct Penalties {
  float repetition = 1;
  float inverse_repetition = 1;
  float presence = 0;
  float frequency = 0;
};

// How a request's bias, min_tokens and penalties change one row.
struct Adjustment {
  Marks marks;  // absent if nothing changes
  const float* biases = nullptr;
  const TokenId* drafts = nullptr;  // the uncommitted tokens before this row
  int draft_count = 0;
  bool bars_stops = false;
  Penalties penalties;

  OUTRIDER_PORTABLE bool applies() const { return marks.quads != nullptr; }

  // How often each token of a quad is among the drafts, in one byte each.
  OUTRIDER_PORTABLE uint32_t count_drafts(TokenId first) const {
    uint32_t counts = 0;
#ifdef __CUDA_ARCH__
#pragma unroll 1  // this is inlined at every read, and most rows never get here
#endif
    for (int i = 0; i < draft_count; ++i) {
      const auto place = static_cast<uint32_t>(drafts[i] - first);
      if (place < kQuadSize) counts += 1U << 8 * place;
    }
    return counts;
  }

  OUTRIDER_PORTABLE float apply(float logit, Mark mark, uint8_t times_drafted) const {
    const uint32_t count = mark.count + times_drafted;
    if (mark.stops && bars_stops) logit -= kInfinity;  // a NaN stays one
    if (mark.bias != 0) logit += biases[mark.bias];
    if (count > 0 || mark.in_prompt) {
      logit *= logit > 0 ? penalties.inverse_repetition : penalties.repetition;
    }
    if (count == 0) return logit;
    return logit - penalties.frequency * static_cast<float>(count) - penalties.presence;
  }
};

// One rank's columns of a row, addressed by token id. Other ranks' tokens read as -inf. Capping,
// masking and adjusting happen on every read, so no changed copy of the logits is ever stored.
struct Source {
  const float* columns = nullptr;
  Range shard;
  SoftCap soft_cap;
  Adjustment adjustment;
  const uint32_t* mask = nullptr;  // optional: a bit for each token of the shard's groups

  // The `count` tokens from `first` as aligned quads, or null if they cannot be read that way.
  OUTRIDER_PORTABLE const Quad* quads(TokenId first, int count) const {
    if (first < shard.begin || first + count > shard.end) return nullptr;
    const float* start = columns + (first - shard.begin);
    const bool aligned = reinterpret_cast<uintptr_t>(start) % sizeof(Quad) == 0;
    return aligned ? reinterpret_cast<const Quad*>(start) : nullptr;
  }

  OUTRIDER_PORTABLE Quad fetch(TokenId first) const {
    if (const Quad* whole = quads(first, kQuadSize)) return *whole;
    Quad raw;
    for (int i = 0; i < kQuadSize; ++i) {
      raw[i] = shard.contains(first + i) ? columns[first + i - shard.begin] : -kInfinity;
    }
    return raw;
  }

  OUTRIDER_PORTABLE bool changes_logits() const {
    return soft_cap.applies() || mask != nullptr || adjustment.applies();
  }

  // The mask from `token` to the end of its word.
  OUTRIDER_PORTABLE uint32_t mask_from(TokenId token) const {
    const uint32_t first = static_cast<uint32_t>(shard.begin) / kGroupSize * kGroupSize;
    const uint32_t place = static_cast<uint32_t>(token) - first;
    return mask[place / 32] >> place % 32;
  }

  // Turns what fetch(first) gave into logits.
  OUTRIDER_PORTABLE Quad finish(TokenId first, Quad logits) const {
    if (soft_cap.applies()) {
      for (float& logit : logits.values) logit = soft_cap.apply(logit);
    }
    if (mask != nullptr) {
      const uint32_t allowed = mask_from(first);
      for (int i = 0; i < kQuadSize; ++i) {
        if ((allowed >> i & 1) == 0) logits[i] -= kInfinity;  // a NaN stays one
      }
    }
    if (!adjustment.applies()) return logits;
    const MarkQuad quad = adjustment.marks.quad_of(first);
    const uint32_t drafted = adjustment.count_drafts(first);
    if (!quad.any() && drafted == 0) return logits;
    for (int i = 0; i < kQuadSize; ++i) {
      logits[i] = adjustment.apply(logits[i], quad.marks[i], drafted >> 8 * i);
    }
    return logits;
  }

  OUTRIDER_PORTABLE Quad read(TokenId first) const { return finish(first, fetch(first)); }

  OUTRIDER_PORTABLE float logit_of(TokenId token) const {
    if (!shard.contains(token)) return -kInfinity;
    const float raw = columns[token - shard.begin];
    float logit = soft_cap.applies() ? soft_cap.apply(raw) : raw;
    if (mask != nullptr && (mask_from(token) & 1) == 0) logit -= kInfinity;
    if (!adjustment.applies()) return logit;
    return adjustment.apply(logit, adjustment.marks[token], adjustment.count_drafts(token));
  }
};

}  // namespace outrider
