#pragma once

#include <vector>

#include "engine/step/worker.h"

namespace outrider {

// Drafts `right` tokens from a script, and then `wrong` (or, if that is the script's token too,
// the one after it). A sequence's script is the row that its first token numbers.
struct FollowScript {
  DraftStep step;
  const TokenId* scripts;
  int stride;
  int right;
  TokenId wrong;

  OUTRIDER_PORTABLE void operator()(int sequence) const {
    for (int i = 0; i < step.drafts[sequence]; ++i) {
      TokenId* tokens = step.tokens(sequence);
      const int position = step.length(sequence) + i;
      const TokenId scripted = scripts[tokens[0] * stride + position];
      tokens[position] = i < right ? scripted : wrong + (scripted == wrong ? 1 : 0);
    }
  }
};

// Forces an accepted length. scripts[i] is the whole sequence whose first token is i.
DrafterFactory scripted_drafter(std::vector<std::vector<TokenId>> scripts, int right,
                                TokenId wrong = 0);

}  // namespace outrider
