#include "server/commands/bench/summary.h"

#include <algorithm>
#include <cmath>

#include "core/hash.h"

namespace outrider {
namespace {

// Interpolates between the two nearest values, as NumPy does.
double quantile(const std::vector<double>& sorted, double share) {
  const double place = share * static_cast<double>(sorted.size() - 1);
  const auto below = static_cast<size_t>(place);
  const size_t above = std::min(below + 1, sorted.size() - 1);
  return std::lerp(sorted[below], sorted[above], place - static_cast<double>(below));
}

Latency latency_of(std::vector<double> seconds) {
  std::ranges::sort(seconds);
  return {.median_ms = 1000 * quantile(seconds, 0.5), .p99_ms = 1000 * quantile(seconds, 0.99)};
}

// The first message only starts the clock: its tokens were made before it.
std::optional<double> tokens_per_second(std::span<const Arrival> arrivals) {
  if (arrivals.empty() || arrivals.back().at_s == arrivals.front().at_s) return std::nullopt;
  int tokens = 0;
  for (const Arrival& arrival : arrivals.subspan(1)) tokens += arrival.tokens;
  return tokens / (arrivals.back().at_s - arrivals.front().at_s);
}

// A step's messages come in a burst, which the window's edges cut through. Timing each stream from
// its first message in the window to its last counts whole steps only.
std::optional<double> steady_tokens_per_second(std::span<const Trace> streams) {
  double begin_s = 0;
  double end_s = INFINITY;
  for (const Trace& stream : streams) {
    begin_s = std::max(begin_s, stream.arrivals.front().at_s);
    end_s = std::min(end_s, stream.arrivals.back().at_s);
  }
  if (streams.empty() || begin_s >= end_s) return std::nullopt;
  double total = 0;
  for (const Trace& stream : streams) {
    const auto rate =
        tokens_per_second({std::ranges::lower_bound(stream.arrivals, begin_s, {}, &Arrival::at_s),
                           std::ranges::upper_bound(stream.arrivals, end_s, {}, &Arrival::at_s)});
    if (!rate) return std::nullopt;
    total += *rate;
  }
  return total;
}

uint64_t hash_replies(std::span<const Trace> traces) {
  uint64_t hash = 0;
  for (const Trace& trace : traces) {
    hash = mix_bits(hash + trace.token_ids.size());
    for (const int32_t id : trace.token_ids) hash = mix_bits(hash + id);
    for (const char byte : trace.text) hash = mix_bits(hash + static_cast<uint8_t>(byte));
  }
  return hash;
}

}  // namespace

RunSummary summarize(std::span<const Trace> traces, int opening) {
  RunSummary summary{.requests = static_cast<int>(traces.size()),
                     .steady_tokens_per_second = steady_tokens_per_second(traces.first(opening)),
                     .replies_hash = hash_replies(traces)};
  std::vector<double> first_token_s;
  std::vector<double> per_token_s;
  double steps = 0;
  for (const Trace& trace : traces) {
    summary.prompt_tokens += trace.prompt_tokens;
    summary.cached_tokens += trace.cached_tokens;
    for (const Arrival& arrival : trace.arrivals) summary.completion_tokens += arrival.tokens;
    summary.seconds = std::max(summary.seconds, trace.arrivals.back().at_s);
    steps += trace.steps;
    first_token_s.push_back(trace.arrivals.front().at_s - trace.sent_s);
    if (const auto rate = tokens_per_second(trace.arrivals)) per_token_s.push_back(1 / *rate);
  }
  summary.tokens_per_second = summary.completion_tokens / summary.seconds;
  if (steps > 0) summary.accepted_length = summary.completion_tokens / steps;
  summary.first_token = latency_of(std::move(first_token_s));
  if (!per_token_s.empty()) summary.per_token = latency_of(std::move(per_token_s));
  return summary;
}

int count_same_replies(std::span<const Trace> one, std::span<const Trace> other) {
  int same = 0;
  for (size_t i = 0; i < one.size(); ++i) same += one[i].token_ids == other[i].token_ids ? 1 : 0;
  return same;
}

}  // namespace outrider
