// Live and saved recurrent states hold exactly the committed tokens. Replies are compared in every
// bit of their logprobs with those of plain decoding without a cache.

#include <gtest/gtest.h>

#include <cmath>

#include "tests/engine/support/scripted_drafter.h"
#include "tests/engine/support/tiny_model.h"
#include "tests/support/backends.h"
#include "tests/support/ranks.h"

namespace outrider {
namespace {

constexpr int kRecurrentDrafts = 4;

Request logged_request(std::vector<TokenId> prompt, int max_tokens, uint64_t seed = 1) {
  return {std::move(prompt), {.temperature = 1, .seed = seed, .logprobs = 2}, max_tokens};
}

class RecurrentState : public BackendTest {
 protected:
  Outcome run(const std::vector<Request>& requests, const Traffic& traffic,
              const DrafterFactory& drafter) {
    EngineOptions options = tiny_options(target_.save());
    options.speculation = {DraftMethod::kNgram, "", kRecurrentDrafts};
    options.recurrent_states = 12;
    return Rig(device(), *make_communicator(device()), options, drafter).run(requests, traffic);
  }

  std::vector<Reply> plain(const std::vector<Request>& requests) {
    return Rig(device(), *make_communicator(device()), tiny_options(target_.save()))
        .run(requests, {.one_at_a_time = true})
        .replies;
  }

  TinyModel target_{{.layers = 3, .delta_dim = tiny_delta_dim(GetParam())}};
};

// The prompts put the first anchor at every place in a page.
TEST_P(RecurrentState, SurvivesEveryAcceptedLengthAndStepsWithoutDrafts) {
  std::vector<Request> requests;
  requests.reserve(kPageTokens + 1);
  for (int i = 0; i <= kPageTokens; ++i)
    requests.push_back(logged_request(make_prompt(i, i + 1), 36));
  const std::vector<Reply> expected = plain(requests);
  const auto draft_in_odd_steps = [](StepPlan& plan) {
    for (Decode& decode : plan.decodes) decode.max_drafts *= static_cast<int>(plan.number % 2);
  };
  for (int right = 0; right <= kRecurrentDrafts; ++right) {
    const DrafterFactory drafter = knowing(requests, expected, right);
    const Outcome steady = run(requests, {}, drafter);
    EXPECT_EQ(steady.replies, expected) << right;
    EXPECT_EQ(steady.replies[0].steps, ceil_div(36, right + 1));
    const Outcome fitful = run(requests, {.edit_plan = draft_in_odd_steps}, drafter);
    EXPECT_EQ(fitful.replies, expected) << right;
    EXPECT_LT(fitful.drafted, steady.drafted);
  }
}

// Every page's edge in the reply is crossed by rejected drafts. The next turn computes those pages
// again, and the one after it starts among them.
TEST_P(RecurrentState, APrefixIsReusedAfterRejectedDraftsCrossedItsPages) {
  std::vector<Request> turns = {logged_request(make_prompt(0, 30), 40)};
  const std::vector<Reply> first = plain(turns);
  for (const TokenId next : {5, 6}) {
    std::vector<TokenId> prompt = turns[0].prompt;
    prompt.insert(prompt.end(), first[0].tokens.begin(), first[0].tokens.end());
    prompt.insert(prompt.end(), 5, next);
    turns.push_back(logged_request(std::move(prompt), 20));
  }
  const std::vector<Reply> expected = plain(turns);
  for (const int right : {0, 2}) {
    const Outcome outcome = run(turns, {.one_at_a_time = true, .prefix_caching = true},
                                knowing({turns[0]}, first, right));
    EXPECT_EQ(outcome.replies, expected);
    EXPECT_EQ(outcome.replies[1].cached_tokens, 16);
    EXPECT_EQ(outcome.replies[2].cached_tokens, 64);
  }
}

std::vector<Request> chats_with_choices() {
  std::vector<Request> requests;
  for (int chat = 0; chat < 3; ++chat) {
    std::vector<TokenId> prompt = make_prompt(0, 50);
    for (const TokenId token : make_prompt(chat + 1, 55 + chat)) prompt.push_back(token);
    for (const uint64_t seed : {1, 2}) requests.push_back(logged_request(prompt, 20, seed));
  }
  return requests;
}

// With two snapshots in a chunk, with snapshots at a chunk's end, and with so few states that a
// sequence takes over the snapshot that it starts from.
TEST_P(RecurrentState, SnapshotsServeChatsAndChoicesThatArriveTogether) {
  const std::vector<Request> requests = chats_with_choices();
  const std::vector<Reply> expected = plain(requests);
  const DrafterFactory drafter = knowing(requests, expected, kVaryingRight);
  int takeovers = 0;
  const auto count_takeovers = [&](const StepPlan& plan) {
    for (const Admission& admission : plan.admissions) {
      takeovers += admission.state == admission.snapshot ? 1 : 0;
    }
  };
  for (const int chunk : {256, 48, 16, 7}) {
    for (const int states : {12, 2}) {
      const Outcome outcome = run(requests,
                                  {.chunk_tokens = chunk,
                                   .prefix_caching = true,
                                   .states = states,
                                   .edit_plan = count_takeovers},
                                  drafter);
      EXPECT_EQ(outcome.replies, expected) << chunk << " rows a step, " << states << " states";
      if (states == 2) continue;
      EXPECT_GE(outcome.replies[2].cached_tokens, 32);
      EXPECT_EQ(outcome.replies[3].cached_tokens, 96);
    }
  }
  EXPECT_GT(takeovers, 0);
}

TEST_P(RecurrentState, TheseTestsNoticeASnapshotThatIsAPageOff) {
  const std::vector<Request> requests = chats_with_choices();
  const std::vector<Reply> expected = plain(requests);
  const auto save_early = [](StepPlan& plan) {
    for (StateSave& save : plan.saves) save.position -= kPageTokens;
  };
  const Outcome outcome = run(requests, {.prefix_caching = true, .edit_plan = save_early},
                              knowing(requests, expected, 1));
  EXPECT_EQ(outcome.replies[0], expected[0]);
  for (size_t i = 1; i < requests.size(); ++i) EXPECT_NE(outcome.replies[i], expected[i]) << i;
}

TEST_P(RecurrentState, SnapshotsServeOnTwoRanks) {
  const std::vector<Request> requests = chats_with_choices();
  EngineOptions options = tiny_options(target_.save());
  options.recurrent_states = 12;
  options.enforce_eager = GetParam() == DeviceKind::kCuda;  // ranks on threads cannot capture
  on_rank_threads(GetParam(), 2, [&](Device& rank_device, Communicator& communicator) {
    Rig rig(rank_device, communicator, options);
    const Outcome shared = rig.run(requests, {.chunk_tokens = 60, .prefix_caching = true});
    EXPECT_EQ(shared.replies, rig.run(requests).replies);
    EXPECT_EQ(shared.replies.back().cached_tokens, 96);
  });
}

// Neither from a rejected draft, nor from the sequence that had the state before.
TEST_P(RecurrentState, NaNDoesNotSpread) {
  constexpr TokenId kPoison = 300;
  target_.fill_row("model.embed_tokens.weight", kPoison, NAN);
  std::vector<Request> requests = {logged_request(make_prompt(0, 40), 4),
                                   logged_request(make_prompt(1, 2), 40)};
  requests[0].prompt[1] = kPoison;
  requests[1].sampling.logit_bias = {{kPoison, -100}};
  const std::vector<Reply> expected = {Reply{.failed = true}, plain({requests[1]})[0]};
  ASSERT_TRUE(expected[1].finish.has_value());
  EXPECT_EQ(run(requests, {.states = 1}, knowing(requests, expected, 1, kPoison)).replies,
            expected);
}

TEST_P(RecurrentState, TheCostMeterCountsIt) {
  EngineOptions options = tiny_options(target_.save());
  options.speculation = {.method = DraftMethod::kNgram, .max_drafts = 3, .adaptive = true};
  options.recurrent_states = 5;  // fewer than the slots
  const std::vector<Request> requests = varied_requests(6, 30);
  const auto communicator = make_communicator(device());
  Rig rig(device(), *communicator, options);
  EXPECT_GT(rig.worker().measure_costs().state_seconds, 0);
  EXPECT_EQ(rig.run(requests).replies, plain(requests));
}

OUTRIDER_ON_BOTH_BACKENDS(RecurrentState);

}  // namespace
}  // namespace outrider
