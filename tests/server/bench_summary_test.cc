#include <gtest/gtest.h>

#include "server/commands/bench/summary.h"

namespace outrider {
namespace {

constexpr double kStepSeconds = 0.01;

// Gets `tokens` in each of `steps` steps from `first_step` on, `delay_s` after the step ends.
Trace regular_trace(int first_step, int steps, int tokens, double delay_s = 0) {
  Trace trace{.token_ids = std::vector<int32_t>(steps * tokens, 7), .steps = steps};
  for (int step = first_step; step < first_step + steps; ++step) {
    trace.arrivals.push_back({step * kStepSeconds + delay_s, tokens});
  }
  return trace;
}

TEST(BenchSummary, GivesTheFiguresOfKnownTraces) {
  std::vector traces = {regular_trace(1, 10, 1), regular_trace(3, 10, 2), regular_trace(16, 5, 4)};
  traces[2].sent_s = 0.1;
  const RunSummary summary = summarize(traces, 2);
  EXPECT_EQ(summary.completion_tokens, 50);
  EXPECT_NEAR(summary.tokens_per_second, 50 / 0.2, 1e-9);
  EXPECT_NEAR(summary.steady_tokens_per_second.value_or(0), 300, 1e-9);
  EXPECT_NEAR(summary.accepted_length.value_or(0), 2, 1e-9);
  EXPECT_NEAR(summary.first_token.median_ms, 30, 1e-9);
  EXPECT_NEAR(summary.first_token.p99_ms, 59.4, 1e-9);  // numpy.percentile([10, 30, 60], 99)
  EXPECT_NEAR(summary.per_token.value_or(Latency{}).median_ms, 5, 1e-9);
}

TEST(BenchSummary, SteadyThroughputLeavesOutPrefillAndIsNotBiasedByBursts) {
  std::vector<Trace> traces;
  for (int i = 0; i < 16; ++i) {
    Trace& trace = traces.emplace_back(regular_trace(1 + i / 4, 12, 1, i * kStepSeconds / 20));
    if (i < 4) trace.arrivals.front().at_s /= 10;
  }
  EXPECT_NEAR(summarize(traces, 16).steady_tokens_per_second.value_or(0), 1600, 1e-6);
}

TEST(BenchSummary, LeavesOutWhatCannotBeMeasured) {
  const std::vector queued = {regular_trace(1, 5, 1), regular_trace(6, 5, 1)};
  EXPECT_FALSE(summarize(queued, 2).steady_tokens_per_second);
  const RunSummary single = summarize(std::vector{regular_trace(1, 1, 3)}, 1);
  EXPECT_FALSE(single.steady_tokens_per_second);
  EXPECT_FALSE(single.per_token);
}

TEST(BenchSummary, NoticesAChangedToken) {
  const std::vector plain = {regular_trace(1, 6, 1), regular_trace(1, 6, 1)};
  std::vector drafted = {regular_trace(1, 2, 3), regular_trace(1, 3, 2)};
  EXPECT_EQ(count_same_replies(plain, drafted), 2);
  EXPECT_EQ(summarize(plain, 2).replies_hash, summarize(drafted, 2).replies_hash);
  drafted[1].token_ids.back() = 8;
  EXPECT_EQ(count_same_replies(plain, drafted), 1);
  EXPECT_NE(summarize(plain, 2).replies_hash, summarize(drafted, 2).replies_hash);
}

}  // namespace
}  // namespace outrider
