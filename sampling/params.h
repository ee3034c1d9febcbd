#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "core/portable.h"

namespace outrider {

inline constexpr int kMaxTopLogprobs = 20;
inline constexpr int kMaxLogitBiases = 1024;
inline constexpr int kMaxDrafts = 16;
inline constexpr float kMinTemperature = 1e-5F;  // anything lower is greedy

// kCoupled: drafter and target sample with the same Gumbel noise, and a draft is accepted if it is
// the target's token. kRatio: rejection sampling, which accepts with probability min(1, p / q).
enum class VerificationRule : uint8_t { kCoupled, kRatio };
enum class DraftSampleMethod : uint8_t { kSample, kGreedy };

struct LogitBias {
  TokenId token = 0;
  float bias = 0;
};

// One request's controls. The defaults are neutral.
struct SamplingParams {
  float temperature = 1;  // 0 is greedy
  int top_k = 0;          // 0 or -1 keeps every token
  float top_p = 1;
  float min_p = 0;
  float repetition_penalty = 1;
  float presence_penalty = 0;
  float frequency_penalty = 0;
  uint64_t seed = 0;
  uint32_t choice = 0;  // tells apart several replies to one request
  std::vector<LogitBias> logit_bias;
  int min_tokens = 0;                   // the stop tokens are barred until the reply is this long
  std::vector<TokenId> stop_token_ids;  // tokens that end the reply, end-of-sequence included
  std::optional<int> logprobs;          // alternatives to report; 0 gives the chosen token's alone
  std::vector<TokenId> allowed_token_ids;  // if there are any, all other tokens are barred
  std::vector<TokenId> logprob_token_ids;  // reported with `logprobs`, in place of the likeliest
};

// Throws kInvalidArgument, naming the field, for a value out of its range.
void validate(const SamplingParams& params, int vocab_size);

// The optional stages that a row needs beyond the sparse argmax, as a set of bits. A batch runs
// the union of its rows' stages, and a stage that a row does not need leaves that row unchanged.
using SamplerStages = uint32_t;
SamplerStages stages_for(const SamplingParams& params, VerificationRule rule);

struct TokenLogprob {
  TokenId token = kNoToken;
  float logprob = 0;
};

// What one position reports. Unused alternatives have the token kNoToken.
struct Logprobs {
  TokenLogprob chosen;
  TokenLogprob top[kMaxTopLogprobs];  // most likely first
};

// What one token of a prompt reports. `chosen` is that token.
struct PromptLogprobs : Logprobs {
  int32_t rank = 0;  // 1 for the likeliest token; ties go to the smaller id
};

// Whether any penalty is set, which makes a pick depend on the tokens before it.
bool has_penalties(const SamplingParams& params);

// Whether verification reads the logits that the drafts were picked from.
constexpr bool needs_draft_logits(VerificationRule rule, DraftSampleMethod draft_method) {
  return rule == VerificationRule::kRatio && draft_method == DraftSampleMethod::kSample;
}

}  // namespace outrider
