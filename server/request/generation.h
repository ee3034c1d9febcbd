#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "engine/request.h"
#include "server/chat/conversation.h"
#include "server/json/field.h"
#include "server/metrics/reply_timing.h"
#include "server/reply/content.h"

namespace outrider {

using Prompt = std::variant<std::string, std::vector<TokenId>, Chat>;

struct Tool {
  std::string name;
  std::string description;
  std::string parameters;  // a JSON Schema, or empty for a tool that has none
  bool strict = false;
};

struct ToolChoice {
  enum class Mode : uint8_t { kAuto, kNone, kRequired };

  Mode mode = Mode::kAuto;
  std::string name;  // with kRequired, the one tool to call; or empty
};

struct StructuredOutput {
  enum class Kind : uint8_t { kJsonSchema, kJsonObject, kRegex, kChoice, kGrammar, kStructuralTag };

  Kind kind = Kind::kJsonObject;
  std::string text;
  std::vector<std::string> choices;
  bool any_whitespace = true;
  std::string field;  // what the client calls it, for errors

  size_t bytes() const {
    size_t total = text.size();
    for (const std::string& choice : choices) total += choice.size() + 1;
    return total;
  }
};

// Which end of a long prompt is cut off. kUnset is the start, but for the tokens that the tokenizer
// puts in front.
enum class TruncationSide : uint8_t { kUnset, kLeft, kRight };

// What a client asked for, by any protocol. generation.proto explains the fields. JSON stays text
// here, so that a front end need not parse it on its own threads.
struct GenerationRequest {
  std::string request_id;
  bool may_share_id = false;  // with open requests, as the id of a trace does
  std::vector<Prompt> prompts;
  int choices = 1;  // for each prompt
  std::optional<int> truncate_prompt_tokens;
  TruncationSide truncation_side = TruncationSide::kUnset;

  std::optional<float> temperature;
  std::optional<int> top_k;
  std::optional<float> top_p;
  std::optional<float> min_p;
  std::optional<uint64_t> seed;
  std::optional<float> repetition_penalty;
  std::optional<float> presence_penalty;
  std::optional<float> frequency_penalty;
  std::vector<LogitBias> logit_bias;
  std::vector<TokenId> allowed_token_ids;

  std::optional<int> max_tokens;
  int min_tokens = 0;
  std::vector<std::string> stop;
  std::vector<TokenId> stop_token_ids;
  bool ignore_eos = false;

  std::optional<int> max_draft_tokens;
  std::string prediction;
  std::optional<int> logprobs;
  std::vector<TokenId> logprob_token_ids;
  std::optional<int> prompt_logprobs;
  int priority = 0;
  std::string cache_salt;
  std::optional<StructuredOutput> structured_output;

  // For a chat.
  std::string chat_template_kwargs;  // a JSON object, or empty
  std::optional<bool> add_generation_prompt;
  bool continue_final_message = false;
  bool folds_system_messages = false;
  std::string reasoning_effort;
  std::optional<int> reasoning_budget;  // in tokens
  std::vector<Tool> tools;
  ToolChoice tool_choice;
  bool parallel_tool_calls = true;

  std::chrono::steady_clock::time_point arrival = std::chrono::steady_clock::now();

  bool starts_turn() const { return add_generation_prompt.value_or(!continue_final_message); }
  // How many tokens the logprobs list at each position, beside the chosen one.
  int alternatives() const {
    return logprob_token_ids.empty() ? logprobs.value_or(0)
                                     : static_cast<int>(logprob_token_ids.size());
  }
  int replies() const { return std::max(static_cast<int>(prompts.size()), 1) * choices; }
};

struct Usage {
  int prompt_tokens = 0;
  int completion_tokens = 0;
  int steps = 0;
  int draft_tokens = 0;
  int accepted_tokens = 0;
  int cached_tokens = 0;
  int reasoning_tokens = 0;  // of completion_tokens
};

struct Summary {
  FinishReason finish = FinishReason::kStop;
  uint64_t seed = 0;
  bool awaits_tools = false;  // it ended by itself, and has tool calls
  std::string stop_string;    // the one that ended it, if any
  ReplyTiming timing;
};

using SharedTokens = std::shared_ptr<const std::vector<TokenId>>;

// Where a token stands in its reply.
struct TokenPlace {
  bool is_reasoning = false;  // or a part of a message's header
  size_t text_offset = 0;     // the bytes of the reply's `text` that came before it
};

// The next part of a reply. The last one has either a summary or an error.
struct ReplyChunk : ReplyContent {
  int index = 0;        // of the reply; they are counted prompt by prompt
  SharedTokens prompt;  // set, and nothing else is, in the chunk that says the engine has taken it
  std::vector<PromptLogprobs> prompt_logprobs;  // in chunks before the first token
  std::vector<TokenId> tokens;
  std::vector<Logprobs> logprobs;
  std::vector<TokenPlace> places;  // one for each token
  std::optional<Summary> summary;
  std::optional<RequestError> error;
  int accepted_tokens = 0;  // how many of `tokens`, from the first on, were drafts
  int draft_tokens = 0;     // verified in the same step
  Usage usage;              // of the reply so far

  bool is_last() const { return summary || error; }
};

inline std::span<const TokenLogprob> alternatives_of(const Logprobs& position) {
  return {position.top, std::ranges::find(position.top, kNoToken, &TokenLogprob::token)};
}

// Called in each reply's order, on threads that other requests share. It must not block, and must
// not cancel its own request.
using ChunkSink = std::function<void(const ReplyChunk&)>;

}  // namespace outrider
