#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "core/error.h"
#include "engine/grammar/grammar.h"
#include "sampling/params.h"

namespace outrider {

using RequestHandle = uint64_t;

struct Request {
  std::vector<TokenId> prompt;
  SamplingParams sampling;
  // The context limit ends a reply in any case. 0 is for a request that only scores its prompt.
  std::optional<int> max_tokens;
  std::optional<int> max_draft_tokens;  // capped at the server's
  std::vector<TokenId> prediction;      // what the reply is expected to resemble
  std::optional<int> prompt_logprobs;   // scores the prompt, with this many alternatives
  int priority = 0;                     // lower goes first
  int sibling_index = 0;  // among the choices and prompts that one client asked for at once
  std::shared_ptr<const Grammar> grammar;  // the reply must match it
  std::string cache_salt;                  // only requests with the same salt share cached pages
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
  // The next of the prompt's tokens, from its second on. They all come before the reply's first
  // token, in outputs that have no tokens.
  std::vector<PromptLogprobs> prompt_logprobs;
  std::chrono::steady_clock::time_point first_started;  // when it first left the queue
};

// Called on the engine's thread, in order, so it must not block. It may call Engine::cancel.
using OutputSink = std::function<void(Output)>;

}  // namespace outrider
