// Freeing the KV behind a window changes no bit. Replies are compared, logprobs included, with
// those of plain decoding under a scheduler that frees nothing.

#include <gtest/gtest.h>

#include <cmath>
#include <utility>

#include "tests/engine/support/random_models.h"
#include "tests/engine/support/scoring_check.h"
#include "tests/engine/support/scripted_drafter.h"
#include "tests/engine/support/tiny_model.h"
#include "tests/support/backends.h"

namespace outrider {
namespace {

constexpr int kSlidingContext = 512;

Request sampled_request(std::vector<TokenId> prompt, int max_tokens) {
  return {std::move(prompt), {.temperature = 1, .seed = 1, .logprobs = 2}, max_tokens};
}

std::vector<Request> far_requests() {
  return {sampled_request(make_prompt(0, 3), 300), sampled_request(make_prompt(1, 290), 90),
          sampled_request(make_prompt(2, 70), 150), sampled_request(make_prompt(3, 137), 60)};
}

class SlidingWindow : public BackendTest {
 protected:
  Outcome run(EngineOptions options, const std::vector<Request>& requests, const Traffic& traffic,
              const DrafterFactory& drafter = make_drafter) {
    options.max_model_len = kSlidingContext;
    options.sliding_cache_tokens = 4 * kSlidingContext;
    return Rig(device(), *make_communicator(device()), options, drafter).run(requests, traffic);
  }

  std::vector<Reply> unfreed(const EngineOptions& options, const std::vector<Request>& requests) {
    return run(options, requests, {.one_at_a_time = true, .window = kSlidingContext}).replies;
  }

  static EngineOptions drafting(const TinyModel& target) {
    EngineOptions options = tiny_options(target.save());
    options.speculation = {DraftMethod::kNgram, "", 4};
    return options;
  }

  TinyModel target_{{.window = 8, .full_layers = 1}};
};

// With chunks shorter and far longer than the window, and with a pool so small that a freed page is
// overwritten at once and sequences are preempted.
TEST_P(SlidingWindow, DraftsThatAreAlwaysWrongGiveThePlainReplyFarPastIt) {
  const std::vector<Request> requests = far_requests();
  const TinyModel only_sliding({.window = 8});
  for (const TinyModel* target : {&std::as_const(target_), &only_sliding}) {
    const std::vector<Reply> expected = unfreed(tiny_options(target->save()), requests);
    for (const int right : {0, kVaryingRight}) {
      for (const int chunk : {5, 100}) {
        SCOPED_TRACE(concat(right, " right, ", chunk, " rows a step"));
        const Outcome outcome =
            run(drafting(*target), requests,
                {.chunk_tokens = chunk, .prefix_caching = right == 0, .spare_sliding_pages = 2},
                knowing(requests, expected, right));
        EXPECT_EQ(outcome.replies, expected);
        EXPECT_GT(outcome.drafted, outcome.accepted);
        EXPECT_EQ(outcome.accepted == 0, right == 0);
        EXPECT_TRUE(outcome.preemptions > 0 || chunk == 100);
      }
    }
  }
}

TEST_P(SlidingWindow, TheseTestsNoticePagesThatAreFreedTooSoon) {
  const TinyModel target({.window = 100});
  const EngineOptions options = tiny_options(target.save());
  const std::vector<Request> requests = {far_requests()[0]};
  const std::vector<Reply> expected = unfreed(options, requests);
  EXPECT_EQ(run(options, requests, {.chunk_tokens = 5, .spare_sliding_pages = 0}).replies,
            expected);
  EXPECT_NE(
      run(options, requests, {.chunk_tokens = 5, .spare_sliding_pages = 0, .window = 60}).replies,
      expected);
}

// The second turn goes on from the first one's reply, the third drops it, and the last two part
// from the first prompt in its middle.
TEST_P(SlidingWindow, CacheHitsFarPastItGiveTheColdReply) {
  std::vector<Request> turns = {sampled_request(make_prompt(0, 300), 100)};
  const EngineOptions plain = tiny_options(target_.save());
  const std::vector<Reply> first = unfreed(plain, turns);
  std::vector<TokenId> text = turns[0].prompt;
  text.insert(text.end(), first[0].tokens.begin(), first[0].tokens.end());
  TokenId next = 5;
  for (const int shared : {400, 300, 150, 150}) {
    std::vector<TokenId> prompt(text.begin(), text.begin() + shared);
    prompt.insert(prompt.end(), 20, next++);
    turns.push_back(sampled_request(std::move(prompt), 20));
  }
  const Outcome outcome = run(
      drafting(target_), turns,
      {.one_at_a_time = true, .chunk_tokens = 40, .prefix_caching = true, .spare_sliding_pages = 8},
      knowing({turns[0]}, first, 0));
  EXPECT_EQ(outcome.replies, unfreed(plain, turns));
  EXPECT_EQ(outcome.replies[1].cached_tokens, 384);
  EXPECT_EQ(outcome.replies[2].cached_tokens, 288);
  EXPECT_LT(outcome.replies[3].cached_tokens, 144);
  EXPECT_EQ(outcome.replies[4].cached_tokens, 144);
}

// One is cancelled in its prefill and one far into its reply. Both are then asked again.
TEST_P(SlidingWindow, CancelledRequestsLeaveSoundPages) {
  const std::vector<Request> far = far_requests();
  const std::vector<Request> requests = {far[1], far[2], far[1], far[2]};
  const std::vector<Reply> expected = unfreed(tiny_options(target_.save()), requests);
  const Outcome outcome =
      run(drafting(target_), requests,
          {.one_at_a_time = true,
           .chunk_tokens = 20,
           .prefix_caching = true,
           .spare_sliding_pages = 8,
           .cancellations = {{9, 0}, {90, 1}}},
          knowing({far[0], far[1], far[2]}, {Reply(), expected[0], expected[1]}, 0));
  for (int index = 0; index < 2; ++index) {
    EXPECT_FALSE(outcome.replies[index].finish.has_value());
    EXPECT_EQ(outcome.replies[index + 2], expected[index]);
  }
  EXPECT_GT(outcome.replies[1].tokens.size(), 64);
  EXPECT_GE(outcome.replies[2].cached_tokens, 160);
}

// A GPU loads masked keys and values too, so it must find none that another request has spoiled.
TEST_P(SlidingWindow, NaNInAFreedPageDoesNotSpread) {
  constexpr TokenId kPoison = 300;
  target_.fill_row("model.embed_tokens.weight", kPoison, NAN);
  std::vector<Request> requests = {sampled_request(make_prompt(0, 60), 130),
                                   sampled_request(std::vector<TokenId>(500, kPoison), 1)};
  requests[0].sampling.logit_bias = {{kPoison, -100}};
  const EngineOptions options = tiny_options(target_.save());
  const std::vector<Reply> expected = {unfreed(options, {requests[0]})[0], Reply{.failed = true}};
  ASSERT_TRUE(expected[0].finish.has_value());
  EXPECT_EQ(run(options, requests, {.chunk_tokens = 4, .spare_sliding_pages = 7}).replies,
            expected);
}

TEST_P(SlidingWindow, EveryDrafterKeepsThePromiseAndDraftsAsIfNothingWereFreed) {
  const auto models = RandomModels::gemma(kSlidingContext);  // its assistant reads the target's KV
  const std::vector<Request> requests = {sampled_request(make_prompt(0, 60), 100),
                                         sampled_request(make_prompt(1, 150), 60)};
  const std::vector<Reply> expected = unfreed(models.plain(), requests);
  for (const char* method : RandomModels::kMethods) {
    SCOPED_TRACE(method);
    const Outcome roomy = run(models.with(method), requests, {.window = kSlidingContext});
    const Outcome cramped =
        run(models.with(method), requests,
            {.chunk_tokens = 13, .prefix_caching = true, .spare_sliding_pages = 3});
    EXPECT_EQ(cramped.replies, expected);
    EXPECT_EQ(acceptance_of(cramped), acceptance_of(roomy));
  }
}

// A draft model that equals the target shows any fault in its own windows as a rejection.
TEST_P(SlidingWindow, ADraftModelWithWindowsDraftsRightFarPastThem) {
  const std::vector<Request> requests = far_requests();
  const Outcome outcome =
      run(tiny_options(target_.save(), target_.save()), requests,
          {.chunk_tokens = 13, .prefix_caching = true, .spare_sliding_pages = 4});
  EXPECT_EQ(outcome.replies, unfreed(tiny_options(target_.save()), requests));
  EXPECT_GT(outcome.accepted, 400);
  EXPECT_EQ(outcome.accepted, outcome.drafted);
}

TEST_P(SlidingWindow, ScoringGivesAReplyItsOwnLogprobs) {
  EngineOptions options = tiny_options(target_.save(), target_.save());
  options.max_num_batched_tokens = 20;
  options.sliding_cache_tokens = 10 * kPageTokens;
  check_scoring(device(), *make_communicator(device()), options);
}

TEST_P(SlidingWindow, TheCostMeterCountsItApartFromTheContext) {
  const TinyModel target({.layers = 3, .window = 8, .full_layers = 1});
  EngineOptions options = drafting(target);
  options.speculation.adaptive = true;
  const auto communicator = make_communicator(device());
  const StepCosts costs = Rig(device(), *communicator, options).worker().measure_costs();
  EXPECT_GT(costs.target_context_seconds, 0);
  EXPECT_DOUBLE_EQ(costs.window_seconds, 2 * costs.target_context_seconds);
}

OUTRIDER_ON_BOTH_BACKENDS(SlidingWindow);

}  // namespace
}  // namespace outrider
