#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "engine/request.h"
#include "server/chat/conversation.h"

namespace outrider {

using Prompt = std::variant<std::monostate, std::string, std::vector<TokenId>, Chat>;

// What a client asked for, by any protocol. generation.proto explains the fields.
struct GenerationRequest {
  std::string request_id;
  Prompt prompt;

  std::optional<float> temperature;
  std::optional<int> top_k;
  std::optional<float> top_p;
  std::optional<float> min_p;
  std::optional<uint64_t> seed;
  std::optional<float> repetition_penalty;
  std::optional<float> presence_penalty;
  std::optional<float> frequency_penalty;
  std::vector<LogitBias> logit_bias;

  std::optional<int> max_tokens;
  int min_tokens = 0;
  std::vector<std::string> stop;
  std::vector<TokenId> stop_token_ids;
  bool ignore_eos = false;

  std::optional<int> max_draft_tokens;
  std::string prediction;
  std::optional<int> logprobs;

  // For a chat.
  std::string chat_template_kwargs;  // a JSON object, or empty
  std::optional<bool> add_generation_prompt;
  bool continue_final_message = false;

  std::chrono::steady_clock::time_point arrival = std::chrono::steady_clock::now();
};

struct Usage {
  int prompt_tokens = 0;
  int completion_tokens = 0;
  int steps = 0;
  int draft_tokens = 0;
  int accepted_tokens = 0;
  int cached_tokens = 0;
};

struct Summary {
  FinishReason finish = FinishReason::kStop;
  uint64_t seed = 0;
};

// The next part of a reply. The last one has either a summary or an error.
struct ReplyChunk {
  std::string text;
  std::vector<TokenId> tokens;
  std::vector<Logprobs> logprobs;
  std::optional<Summary> summary;
  std::optional<Error> error;
  int accepted_tokens = 0;  // how many of `tokens`, from the first on, were drafts
  int draft_tokens = 0;     // verified in the same step
  Usage usage;              // of the reply so far

  bool is_last() const { return summary || error; }
};

inline std::span<const TokenLogprob> alternatives_of(const Logprobs& position) {
  return {position.top, std::ranges::find(position.top, kNoToken, &TokenLogprob::token)};
}

// Called in order, on a thread that other requests share. It must not block, and must not cancel
// its own request.
using ChunkSink = std::function<void(const ReplyChunk&)>;

}  // namespace outrider
