#pragma once

// Finds where a sequence's latest tokens have occurred before, in the sequence itself or in the
// request's prediction. It keeps no state between steps, so preemption changes nothing.

#include "engine/draft/drafter.h"

namespace outrider {

struct Prediction {
  int32_t length = 0;
  int32_t reply_start = 0;  // the prompt's length
};

// A place that the latest tokens lead up to. Its rank orders matches: the longest first, then the
// prediction's, then the nearest to where the reply is now.
struct Match {
  static constexpr int kMaxTokens = 32;
  static constexpr int kPlaceBits = 25;
  static constexpr uint64_t kPlaceMask = (uint64_t{1} << kPlaceBits) - 1;

  int tokens = 0;
  bool predicted = false;
  int next = 0;  // the index of what follows it

  OUTRIDER_PORTABLE uint64_t rank(int distance) const {
    const uint64_t quality = 2 * tokens + (predicted ? 1 : 0);
    return (quality << 2 * kPlaceBits) | (kPlaceMask - distance) << kPlaceBits | next;
  }
  OUTRIDER_PORTABLE static Match of_rank(uint64_t rank) {
    const auto quality = static_cast<int>(rank >> 2 * kPlaceBits);
    return {quality / 2, quality % 2 == 1, static_cast<int>(rank & kPlaceMask)};
  }
};

struct LookupTables {
  DraftStep step;
  const Prediction* predictions;    // [slots]
  const TokenId* predicted_tokens;  // [slots, step.table.stride]
  uint64_t* best_rank;              // [sequences] zero between steps

  OUTRIDER_PORTABLE const TokenId* predicted(int sequence) const {
    return predicted_tokens + int64_t{step.slot(sequence)} * step.table.stride;
  }
};

// Each of a sequence's lanes tries every `lanes`-th place.
struct SearchMatches : LookupTables {
  // An edit leaves a short match close to the place where the reply left the prediction. That is a
  // better guess than a slightly longer one elsewhere.
  static constexpr int kNearbyTokens = 64;
  static constexpr int kNearbyBonus = 2;

  int lanes;

  OUTRIDER_PORTABLE void operator()(int index) const {
    const int sequence = index / lanes;
    if (step.drafts[sequence] <= 0) return;
    const TokenId* tokens = step.tokens(sequence);
    const int length = step.length(sequence);
    uint64_t best = 0;
    const auto offer = [&](const Match& match, int distance) {
      if (match.tokens > 0 && match.rank(distance) > best) best = match.rank(distance);
    };
    for (int next = 1 + index % lanes; next < length; next += lanes) {
      offer({common_tail(tokens + next, tokens + length, next), false, next}, length - next);
    }
    const Prediction prediction = predictions[step.slot(sequence)];
    const int replied = length - prediction.reply_start;
    for (int next = index % lanes; next < prediction.length; next += lanes) {
      const int distance = next < replied ? replied - next : next - replied;
      int same =
          common_tail(predicted(sequence) + next, tokens + length, next < replied ? next : replied);
      if (distance == 0 && same == replied) same = Match::kMaxTokens;  // no slip so far
      offer({same > 0 && distance <= kNearbyTokens ? same + kNearbyBonus : same, true, next},
            distance);
    }
    if (best != 0) raise_to(best_rank[sequence], best);
  }

  OUTRIDER_PORTABLE static int common_tail(const TokenId* end, const TokenId* other_end, int most) {
    int same = 0;
    while (same < most && same < Match::kMaxTokens && end[-1 - same] == other_end[-1 - same])
      ++same;
    return same;
  }

  OUTRIDER_PORTABLE static void raise_to(uint64_t& shared, uint64_t value) {
#ifdef __CUDA_ARCH__
    atomicMax(reinterpret_cast<unsigned long long*>(&shared), value);
#else
    if (value > shared) shared = value;
#endif
  }
};

// Drafts what followed a sequence's best match, if that starts with the drafts that a grammar has
// forced.
struct CopyMatch : LookupTables {
  int min_tokens;
  bool has_fallback;

  OUTRIDER_PORTABLE void operator()(int sequence) const {
    const Match match = Match::of_rank(best_rank[sequence]);
    best_rank[sequence] = 0;
    int32_t& drafts = step.drafts[sequence];
    if (drafts <= 0) return;
    TokenId* tokens = step.tokens(sequence);
    const int left = predictions[step.slot(sequence)].length - match.next;
    const int count = match.predicted && left < drafts ? left : drafts;
    // A match that overlaps the drafts goes on round its period.
    const TokenId* source = (match.predicted ? predicted(sequence) : tokens) + match.next;
    const int forced = step.looked_up[sequence];
    bool fits = match.tokens >= min_tokens && count >= forced;
    for (int i = 0; fits && i < forced; ++i) fits = source[i] == tokens[step.length(sequence) + i];
    if (!fits) {
      if (!has_fallback) drafts = forced;
      return;
    }
    drafts = count;
    for (int i = forced; i < drafts; ++i) {
      tokens[step.length(sequence) + i] = source[i];
      step.grades[sequence].of[i] = grade_of_match(match.tokens + i);
    }
    step.looked_up[sequence] = static_cast<uint8_t>(drafts);
  }
};

}  // namespace outrider
