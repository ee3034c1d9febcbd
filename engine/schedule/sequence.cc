#include "engine/schedule/sequence.h"

#include <algorithm>
#include <cmath>

#include "engine/ops/kv_layout.h"

namespace outrider {
namespace {

constexpr size_t kMaxCacheSaltBytes = 1024;  // the prefix cache keeps a copy for each text

Error no_token_at(int position, bool is_dead_end) {
  if (is_dead_end) {
    return {ErrorCode::kInvalidArgument,
            concat("the grammar allows no token at position ", position)};
  }
  return {ErrorCode::kInternal,
          concat("no token can be picked at position ", position,
                 ": the model's logits are not finite, or every token is barred")};
}

void require_known_ids(const char* field, const std::vector<TokenId>& ids, int vocab_size) {
  for (const TokenId id : ids) {
    require(id >= 0 && id < vocab_size, field, ": token id ", id, " is outside the vocabulary of ",
            vocab_size);
  }
}

}  // namespace

Sequence::Sequence(RequestHandle request_handle, Request request, const EngineConfig& config)
    : turn{request.priority, sibling_delay(request.sibling_index, config.max_num_seqs),
           request_handle},
      sampling(std::move(request.sampling)),
      tokens(std::move(request.prompt)),
      prediction(std::move(request.prediction)),
      grammar(std::move(request.grammar)),
      cache_salt(std::move(request.cache_salt)),
      prompt_length(length()),
      max_length(config.max_model_len),
      max_drafts(config.speculation.max_drafts),
      is_scoring(request.prompt_logprobs.has_value()),
      prompt_alternatives(request.prompt_logprobs.value_or(0)) {
  const bool only_scores = is_scoring && request.max_tokens == 0;
  require(!tokens.empty(), "prompt: it has no tokens");
  require(length() + (only_scores ? 0 : 1) <= config.max_model_len, "prompt: its ", length(),
          only_scores ? " tokens are more than" : " tokens leave no room for a reply within",
          " max_model_len, which is ", config.max_model_len);
  require(prompt_alternatives >= 0 && prompt_alternatives <= kMaxTopLogprobs,
          "prompt_logprobs must be from 0 to ", kMaxTopLogprobs, ", not ", prompt_alternatives);
  require_known_ids("prompt", tokens, config.vocab_size);
  require_known_ids("prediction", prediction, config.vocab_size);
  require(prediction.empty() || config.speculation.lookup,
          "prediction needs a server that speculates with lookup; see speculative_config");
  require(std::ssize(prediction) <= config.max_model_len, "prediction: its ", prediction.size(),
          " tokens are more than max_model_len, which is ", config.max_model_len);
  require(cache_salt.size() <= kMaxCacheSaltBytes, "cache_salt may have at most ",
          kMaxCacheSaltBytes, " bytes, not ", cache_salt.size());
  validate(sampling, config.vocab_size);
  // A complete grammar may allow nothing but a stop token.
  require(!grammar || sampling.min_tokens == 0, "min_tokens cannot be combined with a grammar");
  require(!grammar || !sampling.stop_token_ids.empty(),
          "a grammar needs a stop token, and so cannot be combined with ignore_eos");
  std::ranges::sort(sampling.stop_token_ids);
  if (request.max_tokens) {
    require(*request.max_tokens > 0 || only_scores, "max_tokens must be at least 1, not ",
            *request.max_tokens);
    require(sampling.min_tokens <= *request.max_tokens, "min_tokens must not exceed max_tokens");
    max_length = length() + std::min(*request.max_tokens, max_length - length());
  }
  if (request.max_draft_tokens) {
    require(*request.max_draft_tokens >= 0, "max_draft_tokens must not be negative");
    max_drafts = std::min(max_drafts, *request.max_draft_tokens);
  }
  if (only_scores) max_drafts = 0;
}

int Sequence::pages_needed(const EngineConfig& config) const {
  const int longest = std::min(length() + tokens_in_flight, max_length);
  const int verified = std::min(longest + max_drafts, max_length);
  const int block = std::min(longest + config.draft_block_rows, config.max_model_len);
  return ceil_div(std::max(verified, block), kPageTokens);
}

void Sequence::note_cached(ptrdiff_t cached_pages) {
  rows_to_prefill = length() - 1 - static_cast<int>(cached_pages) * kPageTokens;
}

void Sequence::start(int32_t given_slot, std::vector<int32_t> cached_pages) {
  slot = given_slot;
  pages = std::move(cached_pages);
  pages_to_start = {};
  rows_to_prefill.reset();
  has_passed = false;
  published_pages = static_cast<int>(pages.size());
  drafter_filled_pages = 0;
  prefilled = published_pages * kPageTokens;
  prefill_end = length() - 1;
  is_decoding = false;
  drafter_is_current = false;
  if (!cached_tokens) cached_tokens = prefilled;
}

Output Sequence::commit(const DecodeResult& result) {
  Output output{.draft_tokens = result.drafts,
                .cached_tokens = cached_tokens.value_or(0),
                .first_started = first_started};
  for (size_t i = 0; i < result.tokens.size() && !ended; ++i) {
    const TokenId token = result.tokens[i];
    if (token == kNoToken) {
      output.error = no_token_at(length(), result.masking.is_dead_end);
      ended = true;
      break;
    }
    tokens.push_back(token);
    output.tokens.push_back(token);
    if (sampling.logprobs) output.logprobs.push_back(result.logprobs.at(i));
    if (std::ranges::binary_search(sampling.stop_token_ids, token)) {
      output.finish = FinishReason::kStop;
    } else if (length() == max_length) {
      output.finish = FinishReason::kLength;
    }
    ended = output.finish.has_value();
  }
  if (!ended && mask_debt.is_too_high()) {
    output.error.emplace(ErrorCode::kInvalidArgument,
                         concat("the grammar is too slow: finding the tokens that may come next "
                                "keeps taking more than ",
                                MaskDebt::kSecondsPerMask * 1e3, " ms"));
    ended = true;
  }
  output.accepted_tokens = std::min(result.accepted, static_cast<int>(output.tokens.size()));
  return output;
}

Output Sequence::commit(std::span<const PromptLogprobs> scores, int first_position) {
  Output output{.cached_tokens = cached_tokens.value_or(0), .first_started = first_started};
  const auto broken = std::ranges::find_if(
      scores, [](const PromptLogprobs& score) { return !std::isfinite(score.chosen.logprob); });
  output.prompt_logprobs.assign(scores.begin(), broken);
  const int next_token = first_position + static_cast<int>(output.prompt_logprobs.size()) + 1;
  if (broken != scores.end()) {
    output.error.emplace(ErrorCode::kInternal,
                         concat("the prompt cannot be scored at position ", next_token,
                                ": the model's logits are not finite"));
  } else if (next_token == max_length) {
    output.finish = FinishReason::kLength;
  }
  ended = output.error || output.finish;
  return output;
}

}  // namespace outrider
