#pragma once

// The documented meaning of every control, in float64 and by sorting. It shares no code with the
// sampler.

#include <span>
#include <vector>

#include "sampling/params.h"

namespace outrider::reference {

using Values = std::vector<double>;  // one per token

struct Context {
  const SamplingParams& params;
  std::span<const TokenId> history;  // the prompt, the reply and any drafts
  size_t prompt_length = 0;
  double soft_cap = 0;
};

bool is_greedy(const SamplingParams& params);

Values capped(std::span<const float> logits, double soft_cap);

// After soft-capping, min_tokens, bias, penalties and temperature.
Values processed(std::span<const float> logits, const Context& context);

// Whether there is a finite value, and no NaN or +inf.
bool has_token(const Values& logits);

double logsumexp(const Values& logits);

// Token ids, by descending value and then ascending id.
std::vector<TokenId> ranking(const Values& logits);

// The probabilities of processed logits after min_p, top_k and top_p. A positive `slack` widens
// min_p and top_p by that fraction, and a negative one narrows them.
Values distribution(const Values& logits, const SamplingParams& params, double slack = 0);

// Pearson's statistic as a standard normal score, with rare outcomes pooled. It is infinite if an
// impossible outcome was seen.
double chi_square_score(std::span<const int> counts, const Values& probabilities);

inline constexpr double kPassingScore = 4;  // a fair sampler exceeds it once in 30,000 tests

}  // namespace outrider::reference
