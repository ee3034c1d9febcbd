#include "engine/schedule/sequence.h"

#include <algorithm>

#include "engine/ops/kv_layout.h"

namespace outrider {

Sequence::Sequence(RequestHandle request_handle, Request request, const EngineConfig& config)
    : handle(request_handle),
      sampling(std::move(request.sampling)),
      tokens(std::move(request.prompt)),
      prompt_length(length()),
      max_length(config.max_model_len),
      max_drafts(config.speculation.max_drafts) {
  require(!tokens.empty(), "prompt: it has no tokens");
  require(length() < config.max_model_len, "prompt: its ", length(),
          " tokens leave no room for a reply within max_model_len, which is ",
          config.max_model_len);
  for (const TokenId token : tokens) {
    require(token >= 0 && token < config.vocab_size, "prompt: token id ", token,
            " is outside the vocabulary of ", config.vocab_size);
  }
  validate(sampling, config.vocab_size);
  if (request.max_tokens) {
    require(*request.max_tokens > 0, "max_tokens must be at least 1, not ", *request.max_tokens);
    require(sampling.min_tokens <= *request.max_tokens, "min_tokens must not exceed max_tokens");
    max_length = length() + std::min(*request.max_tokens, max_length - length());
  }
  if (request.max_draft_tokens) {
    require(*request.max_draft_tokens >= 0, "max_draft_tokens must not be negative");
    max_drafts = std::min(max_drafts, *request.max_draft_tokens);
  }
}

int Sequence::pages_needed() const {
  return ceil_div(std::min(length() + tokens_in_flight + max_drafts, max_length), kPageTokens);
}

Output Sequence::commit(const DecodeResult& result) {
  Output output{.draft_tokens = result.drafts};
  for (size_t i = 0; i < result.tokens.size() && !ended; ++i) {
    const TokenId token = result.tokens[i];
    if (token == kNoToken) {
      output.error.emplace(ErrorCode::kInternal,
                           concat("no token can be picked at position ", length(),
                                  ": the model's logits are not finite, or every token is barred"));
      ended = true;
      break;
    }
    tokens.push_back(token);
    output.tokens.push_back(token);
    if (sampling.logprobs) output.logprobs.push_back(result.logprobs.at(i));
    if (std::ranges::count(sampling.stop_token_ids, token) > 0) {
      output.finish = FinishReason::kStop;
    } else if (length() == max_length) {
      output.finish = FinishReason::kLength;
    }
    ended = output.finish.has_value();
  }
  output.accepted_tokens = std::min(result.accepted, static_cast<int>(output.tokens.size()));
  return output;
}

}  // namespace outrider
