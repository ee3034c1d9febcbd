#include "tests/engine/support/scoring_check.h"

#include <gtest/gtest.h>

namespace outrider {
namespace {

constexpr int kScoredReplyTokens = 24;

std::vector<Request> requests_with_logprobs() {
  constexpr int kAlternatives[] = {2, 0, kMaxTopLogprobs};
  std::vector<Request> requests = varied_requests(6, kScoredReplyTokens);
  for (size_t i = 0; i < requests.size(); ++i) requests[i].sampling.logprobs = kAlternatives[i % 3];
  return requests;
}

Request scoring_of(const Request& request, const Reply& reply) {
  Request scoring{
      .prompt = request.prompt, .max_tokens = 0, .prompt_logprobs = request.sampling.logprobs};
  scoring.prompt.insert(scoring.prompt.end(), reply.tokens.begin(), reply.tokens.end());
  return scoring;
}

void expect_own_logprobs(const Request& request, const Reply& generated, const Reply& scored) {
  ASSERT_TRUE(generated.finish.has_value()) << generated;
  EXPECT_EQ(scored.finish, FinishReason::kLength);
  EXPECT_TRUE(scored.tokens.empty());
  ASSERT_EQ(scored.prompt_logprobs.size(), request.prompt.size() + generated.tokens.size() - 1);
  EXPECT_EQ(bits_of(std::span(scored.prompt_logprobs).last(generated.tokens.size())),
            generated.logprob_bits);
}

}  // namespace

void check_scoring(Device& device, Communicator& communicator, const EngineOptions& options) {
  Rig rig(device, communicator, options);
  const std::vector<Request> requests = requests_with_logprobs();
  const std::vector<Reply> generated = rig.run(requests).replies;
  std::vector<Request> scorings;
  for (size_t i = 0; i < requests.size(); ++i) {
    scorings.push_back(scoring_of(requests[i], generated[i]));
  }
  const std::vector<Reply> scored = rig.run(scorings, {.one_at_a_time = true}).replies;

  // Each reply again, with its prompt scored on the way, and then the request that scores it.
  std::vector<Request> mixed;
  std::vector<Reply> expected;
  for (size_t i = 0; i < requests.size(); ++i) {
    ASSERT_NO_FATAL_FAILURE(expect_own_logprobs(requests[i], generated[i], scored[i])) << i;
    mixed.push_back(requests[i]);
    mixed.back().prompt_logprobs = scorings[i].prompt_logprobs;
    expected.push_back(generated[i]);
    expected.back().prompt_logprobs = scored[i].prompt_logprobs;
    expected.back().prompt_logprobs.resize(requests[i].prompt.size() - 1);
    mixed.push_back(scorings[i]);
    expected.push_back(scored[i]);
  }
  EXPECT_EQ(rig.run(mixed).replies, expected);
  const Outcome crowded =
      rig.run(mixed, {.chunk_tokens = 5, .kv_pages = 10, .prefix_caching = true});
  EXPECT_EQ(crowded.replies, expected);
}

}  // namespace outrider
