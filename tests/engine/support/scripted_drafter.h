#pragma once

#include <vector>

#include "core/hash.h"
#include "tests/engine/support/rig.h"

namespace outrider {

// For `right`: a number that follows from the position, from none of the drafts to all.
inline constexpr int kVaryingRight = -1;

// Drafts `right` tokens from a script, and then `wrong` (or, if that is the script's token too,
// the one after it). A sequence's script is the row that its first token numbers.
struct FollowScript {
  DraftStep step;
  const TokenId* scripts;
  int stride;
  int right;
  TokenId wrong;

  OUTRIDER_PORTABLE void operator()(int sequence) const {
    const int drafts = step.drafts[sequence];
    if (drafts <= 0) return;
    const int count = right == kVaryingRight
                          ? static_cast<int>(mix_bits(step.length(sequence)) % (drafts + 1))
                          : right;
    for (int i = 0; i < drafts; ++i) {
      TokenId* tokens = step.tokens(sequence);
      const int position = step.length(sequence) + i;
      const TokenId scripted = scripts[tokens[0] * stride + position];
      tokens[position] = i < count ? scripted : wrong + (scripted == wrong ? 1 : 0);
    }
  }
};

// Forces an accepted length. scripts[i] is the whole sequence whose first token is i.
DrafterFactory scripted_drafter(std::vector<std::vector<TokenId>> scripts, int right,
                                TokenId wrong = 0);

// The same for requests whose replies are known.
DrafterFactory knowing(const std::vector<Request>& requests, const std::vector<Reply>& replies,
                       int right, TokenId wrong = 0);

}  // namespace outrider
