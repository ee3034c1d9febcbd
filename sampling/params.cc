#include "sampling/params.h"

#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "core/error.h"
#include "sampling/controls.h"

namespace outrider {
namespace {

void require_between(const char* field, double value, double low, double high) {
  require(value >= low && value <= high, field, " must be from ", low, " to ", high, ", not ",
          value);
}

void require_token(const char* field, TokenId token, int vocab_size) {
  require(token >= 0 && token < vocab_size, field, " names the token ", token,
          ", but ids run from 0 to ", vocab_size - 1, " in a vocabulary of ", vocab_size);
}

void validate_reported_tokens(const SamplingParams& params, int vocab_size) {
  const std::vector<TokenId>& tokens = params.logprob_token_ids;
  require(tokens.empty() || params.logprobs, "logprob_token_ids needs logprobs");
  require(tokens.size() <= kMaxTopLogprobs, "logprob_token_ids may have at most ", kMaxTopLogprobs,
          " entries, not ", tokens.size());
  for (const TokenId token : tokens) {
    require_token("logprob_token_ids", token, vocab_size);
    require(std::ranges::count(tokens, token) == 1, "logprob_token_ids names the token ", token,
            " twice");
  }
}

void validate_biases(const std::vector<LogitBias>& biases, int vocab_size) {
  require(biases.size() <= kMaxLogitBiases, "logit_bias may have at most ", kMaxLogitBiases,
          " entries, not ", biases.size());
  std::unordered_set<TokenId> seen;
  for (const auto& [token, bias] : biases) {
    require_token("logit_bias", token, vocab_size);
    require(seen.insert(token).second, "logit_bias names the token ", token, " twice");
    require(std::isfinite(bias), "logit_bias must be finite, not ", bias);
  }
}

}  // namespace

void validate(const SamplingParams& params, int vocab_size) {
  require(std::isfinite(params.temperature) && params.temperature >= 0,
          "temperature must be finite and at least 0, not ", params.temperature);
  require(params.top_k >= -1, "top_k must be positive, or 0 or -1 for no limit, not ",
          params.top_k);
  require(params.top_p > 0 && params.top_p <= 1, "top_p must be above 0 and at most 1, not ",
          params.top_p);
  require_between("min_p", params.min_p, 0, 1);
  require(std::isfinite(params.repetition_penalty) && params.repetition_penalty > 0,
          "repetition_penalty must be finite and above 0, not ", params.repetition_penalty);
  require_between("presence_penalty", params.presence_penalty, -2, 2);
  require_between("frequency_penalty", params.frequency_penalty, -2, 2);
  require(params.min_tokens >= 0, "min_tokens must be at least 0, not ", params.min_tokens);
  require_between("logprobs", params.logprobs.value_or(0), 0, kMaxTopLogprobs);
  validate_biases(params.logit_bias, vocab_size);
  for (const TokenId token : params.stop_token_ids) {
    require_token("stop_token_ids", token, vocab_size);
  }
  for (const TokenId token : params.allowed_token_ids) {
    require_token("allowed_token_ids", token, vocab_size);
  }
  validate_reported_tokens(params, vocab_size);
}

bool has_penalties(const SamplingParams& params) {
  return params.repetition_penalty != 1 || params.presence_penalty != 0 ||
         params.frequency_penalty != 0;
}

SamplerStages stages_for(const SamplingParams& params, VerificationRule rule) {
  const Controls controls = controls_of(params);
  const bool weighs = controls.sampled && rule == VerificationRule::kRatio;
  return (weighs ? with_mass(controls.stages) : controls.stages) |
         (params.logprobs ? kLogprobsStage : 0) | (has_penalties(params) ? kPenaltyStage : 0);
}

}  // namespace outrider
