#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "core/error.h"
#include "sampling/params.h"

namespace outrider {

using RequestHandle = uint64_t;

struct Request {
  std::vector<TokenId> prompt;
  SamplingParams sampling;
  std::optional<int> max_tokens;        // the context limit ends a reply in any case
  std::optional<int> max_draft_tokens;  // capped at the server's
  std::vector<TokenId> prediction;      // what the reply is expected to resemble
};

enum class FinishReason : uint8_t { kStop, kLength };

// What one step did for one request.
struct Output {
  std::vector<TokenId> tokens;         // accepted drafts, then the target's own token
  std::vector<Logprobs> logprobs;      // one for each token, if asked for
  int draft_tokens = 0;                // verified
  int accepted_tokens = 0;             // how many of `tokens` were drafts
  std::optional<FinishReason> finish;  // with kStop, the last of `tokens` is the stop token
  std::optional<Error> error;          // ends the request, after `tokens`
  int cached_tokens = 0;               // of the prompt, found in the prefix cache when it first ran
};

// Called on the engine's thread, in order, so it must not block. It may call Engine::cancel.
using OutputSink = std::function<void(Output)>;

}  // namespace outrider
