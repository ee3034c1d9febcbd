#include "tests/sampling/reference.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

namespace outrider::reference {
namespace {

void penalize(Values& logits, const Context& context) {
  std::map<TokenId, int> in_reply;
  for (size_t i = 0; i < context.history.size(); ++i) {
    in_reply[context.history[i]] += i >= context.prompt_length ? 1 : 0;
  }
  const SamplingParams& params = context.params;
  for (const auto& [token, count] : in_reply) {
    double& logit = logits[token];
    logit = logit > 0 ? logit / params.repetition_penalty : logit * params.repetition_penalty;
    logit -= count * double{params.frequency_penalty} + (count > 0 ? params.presence_penalty : 0);
  }
}

double sum(const Values& values) { return std::accumulate(values.begin(), values.end(), 0.0); }

void keep_top(Values& weights, const Values& logits, const SamplingParams& params, double slack) {
  const std::vector<TokenId> order = ranking(logits);
  const auto drop_below = [&](TokenId last) {
    for (size_t i = 0; i < logits.size(); ++i) weights[i] *= logits[i] >= logits[last] ? 1 : 0;
  };
  if (params.top_k > 0 && params.top_k < std::ssize(order)) drop_below(order[params.top_k - 1]);
  if (params.top_p == 1) return;
  double missing = params.top_p * (1 + slack) * sum(weights);
  for (const TokenId token : order) {
    missing -= weights[token];
    if (missing <= 0) return drop_below(token);
  }
}

}  // namespace

bool is_greedy(const SamplingParams& params) { return params.temperature < 1e-5F; }

Values capped(std::span<const float> logits, double soft_cap) {
  Values values(logits.begin(), logits.end());
  for (double& value : values) {
    if (soft_cap > 0 && std::isfinite(value)) value = soft_cap * std::tanh(value / soft_cap);
  }
  return values;
}

Values processed(std::span<const float> logits, const Context& context) {
  const SamplingParams& params = context.params;
  Values values = capped(logits, context.soft_cap);
  if (context.history.size() < context.prompt_length + params.min_tokens) {
    for (const TokenId token : params.stop_token_ids) values[token] -= INFINITY;
  }
  for (const auto& [token, bias] : params.logit_bias) values[token] += bias;
  penalize(values, context);
  if (!is_greedy(params)) {
    for (double& value : values) value /= params.temperature;
  }
  return values;
}

bool has_token(const Values& logits) {
  return std::ranges::all_of(logits, [](double value) { return value < INFINITY; }) &&
         std::ranges::any_of(logits, [](double value) { return std::isfinite(value); });
}

double logsumexp(const Values& logits) {
  const double peak = std::ranges::max(logits);
  double total = 0;
  for (const double value : logits) total += std::exp(value - peak);
  return peak + std::log(total);
}

std::vector<TokenId> ranking(const Values& logits) {
  std::vector<TokenId> order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](TokenId a, TokenId b) { return logits[a] > logits[b]; });
  return order;
}

Values distribution(const Values& logits, const SamplingParams& params, double slack) {
  Values weights(logits.size());
  if (!has_token(logits)) return weights;
  const auto peak = std::ranges::max_element(logits);
  if (is_greedy(params)) {
    weights[peak - logits.begin()] = 1;
    return weights;
  }
  const double least = std::min(1.0, params.min_p * (1 - slack));
  for (size_t i = 0; i < logits.size(); ++i) {
    const double weight = std::exp(logits[i] - *peak);
    weights[i] = weight >= least ? weight : 0;
  }
  if (params.top_k > 0 || params.top_p < 1) keep_top(weights, logits, params, slack);
  const double total = sum(weights);
  for (double& weight : weights) weight /= total;
  return weights;
}

double chi_square_score(std::span<const int> counts, const Values& probabilities) {
  constexpr double kLeastExpected = 10;
  const double samples = std::accumulate(counts.begin(), counts.end(), 0.0);
  double statistic = 0;
  int cells = 0;
  double seen = 0;
  double expected = 0;
  for (size_t i = 0; i < counts.size(); ++i) {
    if (probabilities[i] == 0 && counts[i] > 0) return INFINITY;
    seen += counts[i];
    expected += probabilities[i] * samples;
    if (expected < kLeastExpected) continue;
    statistic += (seen - expected) * (seen - expected) / expected;
    ++cells;
    seen = expected = 0;
  }
  // Wilson and Hilferty: the cube root of a chi-square variate is nearly normal.
  const double freedom = std::max(1, cells - 1);
  const double variance = 2 / (9 * freedom);
  return (std::cbrt(statistic / freedom) - 1 + variance) / std::sqrt(variance);
}

}  // namespace outrider::reference
