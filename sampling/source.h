#pragma once

#include "sampling/tokens.h"

namespace outrider {

// What a request holds against one token, in one word. Most tokens' marks are zero.
struct Mark {
  static constexpr uint32_t kMaxCount = (1U << 19) - 1;

  uint32_t count : 19;  // in the committed reply
  uint32_t in_prompt : 1;
  uint32_t stops : 1;
  uint32_t bias : 11;  // index into the request's biases, whose first is 0

  OUTRIDER_PORTABLE void count_one_more() {
    if (count < kMaxCount) ++count;
  }
};

struct Penalties {
  float repetition = 1;
  float presence = 0;
  float frequency = 0;
};

// How a request's bias, min_tokens and penalties change one row.
struct Adjustment {
  Mark* marks = nullptr;  // [shard.size()]; null if nothing changes
  const float* biases = nullptr;
  const TokenId* drafts = nullptr;  // the uncommitted tokens before this row
  int draft_count = 0;
  bool bars_stops = false;
  Penalties penalties;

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
      logit = logit > 0 ? logit / penalties.repetition : logit * penalties.repetition;
    }
    if (count == 0) return logit;
    return logit - penalties.frequency * static_cast<float>(count) - penalties.presence;
  }
};

// One rank's columns of a row, addressed by token id. Other ranks' tokens read as -inf. Capping
// and adjusting happen on every read, so no changed copy of the logits is ever stored.
struct Source {
  const float* columns = nullptr;
  Range shard;
  float soft_cap = 0;
  Adjustment adjustment;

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
    return soft_cap > 0 || adjustment.marks != nullptr;
  }

  // Turns what fetch(first) gave into logits.
  OUTRIDER_PORTABLE Quad finish(TokenId first, Quad raw) const {
    if (!changes_logits()) return raw;
    const uint32_t drafted = adjustment.count_drafts(first);
    for (int i = 0; i < kQuadSize; ++i) raw[i] = change(first + i, raw[i], drafted >> 8 * i);
    return raw;
  }

  OUTRIDER_PORTABLE Quad read(TokenId first) const { return finish(first, fetch(first)); }

  OUTRIDER_PORTABLE float logit_of(TokenId token) const {
    if (!shard.contains(token)) return -kInfinity;
    return change(token, columns[token - shard.begin], adjustment.count_drafts(token));
  }

 private:
  OUTRIDER_PORTABLE float change(TokenId token, float logit, uint8_t times_drafted) const {
    if (fabsf(logit) == kInfinity) return logit;  // which covers other ranks' tokens
    if (soft_cap > 0) logit = soft_cap * tanhf(logit / soft_cap);
    if (adjustment.marks == nullptr) return logit;
    return adjustment.apply(logit, adjustment.marks[token - shard.begin], times_drafted);
  }
};

}  // namespace outrider
