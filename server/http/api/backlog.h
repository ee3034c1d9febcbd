#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <vector>

#include "server/request/generation.h"

namespace outrider {

enum class TokenOrigin : uint8_t {
  kDraft,       // proposed by the drafter, and accepted
  kCorrection,  // the target's, in place of a rejected draft
  kTarget,      // the target's, where no draft stood
};

// What one choice has gained over one or more steps.
struct ChoiceDelta : ReplyContent {
  int index = 0;
  SharedTokens prompt;                          // in a choice's first delta
  std::vector<PromptLogprobs> prompt_logprobs;  // likewise, all of them
  std::vector<TokenId> tokens;
  std::vector<TokenOrigin> origins;  // one for each token
  std::vector<Logprobs> logprobs;
  std::vector<TokenPlace> places;  // one for each of the logprobs
  Usage usage;                     // of the choice so far
  std::optional<Summary> summary;
};

// The parts of a reply that have not been sent. The engine does not wait for a slow client, so
// steps are merged here, and cost a few bytes for each token.
class ReplyBacklog {
 public:
  // Steps are merged until a delta has `delta_tokens` tokens.
  explicit ReplyBacklog(size_t choices = 0, size_t delta_tokens = 0)
      : newest_(choices), openings_(choices), delta_tokens_(delta_tokens) {}

  void push(const ReplyChunk& chunk);
  ChoiceDelta pop();  // the oldest

  bool empty() const { return deltas_.empty(); }
  size_t tokens() const { return tokens_; }

 private:
  std::deque<ChoiceDelta> deltas_;
  std::vector<ChoiceDelta*> newest_;   // by choice; null if none is in deltas_
  std::vector<ChoiceDelta> openings_;  // by choice; what has come before its first token
  size_t delta_tokens_;
  size_t tokens_ = 0;
};

}  // namespace outrider
