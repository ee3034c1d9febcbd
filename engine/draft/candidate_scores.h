#pragma once

#include <cmath>

#include "core/device.h"
#include "core/matrix.h"
#include "sampling/primitives.h"

namespace outrider {

// From an LM head's output to a logit.
struct LogitTransform {
  float scale = 1;
  float soft_cap = 0;  // 0 for none

  OUTRIDER_PORTABLE float operator()(float output) const {
    return soft_cap > 0 ? soft_cap * tanhf(output * scale / soft_cap) : output * scale;
  }
};

// Scores each row's candidates by the token before them:
//   score(c) = logit(c) + sum of predecessors[previous] * projected * successors[c]
// A row of `scores` is -inf but at this rank's candidates. To keep it so without a pass over the
// vocabulary, `written` remembers the columns that the row's last call set.
struct CandidateScoreArgs {
  const int32_t* slot = nullptr;           // [rows] a row with kNoSlot is left as it was
  const TokenId* previous = nullptr;       // [rows]
  const TokenLogit* candidates = nullptr;  // [rows, top_k]
  int top_k = 0;
  LogitTransform logit;
  Matrix projected;     // float32 [rows, rank]
  Matrix predecessors;  // [vocabulary, rank]
  Matrix successors;    // [>= shard.size(), rank]
  Range shard;
  Matrix scores;               // float32 [rows, >= shard.size()]
  int32_t* written = nullptr;  // [rows, top_k], zero at first
};

void score_candidates(Device& device, const CandidateScoreArgs& args);
void cuda_score_candidates(Device& device, const CandidateScoreArgs& args);

}  // namespace outrider
