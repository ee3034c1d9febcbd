#include <gmock/gmock.h>

#include <bit>
#include <cmath>

#include "sampling/controls.h"
#include "tests/sampling/cases.h"
#include "tests/support/backends.h"
#include "tests/support/ranks.h"

namespace outrider {
namespace {

class VerifyTest : public BackendTest {
 protected:
  static constexpr int kVocabSize = 601;
  static constexpr std::array kRules = {VerificationRule::kCoupled, VerificationRule::kRatio};

  Rig make_rig(RigOptions options) {
    if (!communicator_) communicator_ = make_communicator(device());
    options.vocab_size = kVocabSize;
    return {device(), *communicator_, options};
  }

  const Model target_ = chain_model(kVocabSize, 3);
  const Model draft_ = chain_model(kVocabSize, 3, 0.7F);

 private:
  std::unique_ptr<Communicator> communicator_;
};
OUTRIDER_ON_BOTH_BACKENDS(VerifyTest);

// One request for each path through the sampler.
std::vector<SamplingParams> varied_requests() {
  std::vector<SamplingParams> requests = {
      {.temperature = 0, .repetition_penalty = 1.5F},
      {},
      {.temperature = 0.7F, .top_k = 20, .top_p = 0.9F, .frequency_penalty = 0.5F},
      {.top_p = 0.8F, .presence_penalty = 1},
      {.top_k = 100, .top_p = 0.97F, .logit_bias = {{5, 6}, {600, 7}}},
      {.min_p = 0.02F, .logit_bias = {{8, 9}}, .min_tokens = 6, .stop_token_ids = {8}},
      {.top_k = 4,
       .allowed_token_ids = {2, 9, 300, 301, 450, 600},
       .logprob_token_ids = {600, 0, 299}},
  };
  for (size_t i = 0; i < requests.size(); ++i) {
    requests[i].seed = 100 + i;
    requests[i].logprobs = 3;
  }
  return requests;
}

using Transcript = std::vector<std::array<int32_t, 4>>;  // tokens, and logprobs bit for bit

// The first `length` tokens of each request's reply.
std::vector<Transcript> transcribe(Rig& rig, const std::vector<SamplingParams>& requests,
                                   const StepOptions& step, size_t length = 10) {
  for (size_t slot = 0; slot < requests.size(); ++slot) rig.admit(slot, requests[slot]);
  std::vector<Transcript> transcripts(requests.size());
  for (size_t i = 0; i < length; ++i) {
    const std::vector<Outcome> outcomes = rig.step(step);
    for (size_t slot = 0; slot < requests.size(); ++slot) {
      for (int place = 0; place <= outcomes[slot].verdict.accepted; ++place) {
        const auto& [chosen, top] = outcomes[slot].logprobs[place];
        transcripts[slot].push_back({chosen.token, std::bit_cast<int32_t>(chosen.logprob),
                                     top[2].token, std::bit_cast<int32_t>(top[2].logprob)});
        EXPECT_EQ(chosen.token, rig.tokens(slot)[transcripts[slot].size()]);
      }
    }
  }
  for (Transcript& transcript : transcripts) transcript.resize(length);
  return transcripts;
}

TEST_P(VerifyTest, CoupledRepliesDependOnNothingButTheRequest) {
  const std::vector<SamplingParams> requests = varied_requests();
  std::vector<Transcript> alone;
  for (const SamplingParams& request : requests) {
    Rig rig = make_rig({});
    alone.push_back(transcribe(rig, {request}, {.target = target_})[0]);
  }
  for (RigOptions options :
       std::vector<RigOptions>{{.max_drafts = 1, .aligned = false},
                               {.max_drafts = 4, .padding = 3, .graphs = true},
                               {.max_drafts = 3, .draft_method = DraftSampleMethod::kGreedy},
                               {.max_drafts = 2, .extra_stages = kMassStage}}) {
    options.slots = requests.size() + 1;
    Rig rig = make_rig(options);
    int turn = 0;
    const auto changing = [&](int /*slot*/) { return ++turn % 7; };
    EXPECT_EQ(transcribe(rig, requests, {target_, draft_}), alone);
    EXPECT_EQ(transcribe(rig, requests, {target_, draft_, changing}), alone) << "in reused slots";
  }
}

TEST_P(VerifyTest, RatioRepliesDoNotDependOnNeighboursOrPadding) {
  const std::vector<SamplingParams> requests = varied_requests();
  Rig shared = make_rig({.slots = static_cast<int>(requests.size()),
                         .max_drafts = 3,
                         .rule = VerificationRule::kRatio,
                         .padding = 2,
                         .graphs = true});
  const std::vector<Transcript> together = transcribe(shared, requests, {target_, draft_});
  for (size_t i = 0; i < requests.size(); ++i) {
    Rig rig = make_rig({.max_drafts = 3, .rule = VerificationRule::kRatio});
    EXPECT_EQ(transcribe(rig, {requests[i]}, {target_, draft_})[0], together[i]) << "request " << i;
  }
}

TEST_P(VerifyTest, AllRanksCommitWhatOneRankDoes) {
  const std::vector<SamplingParams> requests = varied_requests();
  for (const VerificationRule rule : kRules) {
    const RigOptions options{kVocabSize, static_cast<int>(requests.size()), 3, rule};
    Rig lone = make_rig(options);
    transcribe(lone, requests, {target_, draft_}, 4);
    on_rank_threads(GetParam(), 3, [&](Device& device, Communicator& communicator) {
      Rig rig(device, communicator, options);
      transcribe(rig, requests, {target_, draft_}, 4);
      for (int slot = 0; slot < options.slots; ++slot) {
        EXPECT_EQ(rig.tokens(slot), lone.tokens(slot));
      }
    });
  }
}

TEST_P(VerifyTest, ADraftEqualToTheTargetIsAlwaysAccepted) {
  constexpr int kSlots = 60;
  const std::vector<SamplingParams> requests = varied_requests();
  for (const VerificationRule rule : kRules) {
    Rig rig = make_rig({.slots = kSlots, .max_drafts = kMaxDrafts, .rule = rule});
    for (int slot = 0; slot < kSlots; ++slot) {
      SamplingParams params = requests[slot % requests.size()];
      params.seed = slot;
      rig.admit(slot, params);
    }
    for (int step = 0; step < 2; ++step) {
      for (const Outcome& outcome : rig.step({target_, target_})) {
        ASSERT_EQ(outcome.verdict.accepted, kMaxDrafts);
      }
    }
  }
}

// The penalty makes the target count upwards, so each row must have seen the drafts before it. A
// rejected draft that left a trace would make the count skip that token.
TEST_P(VerifyTest, PenaltiesSeeEarlierDraftsAndForgetRejectedOnes) {
  constexpr int kDrafts = 4;
  Logits falling(kVocabSize);
  for (int token = 0; token < kVocabSize; ++token) falling[token] = -0.01F * token;
  const Model model = [&](int, const Tokens&) { return falling; };
  for (const VerificationRule rule : kRules) {
    Rig rig = make_rig({.max_drafts = kDrafts, .rule = rule});
    rig.admit(0, {.temperature = 0, .presence_penalty = 2, .logprobs = 0}, {600});
    for (int right = 0; right <= kDrafts; ++right) {
      const int next = rig.tokens(0).size() - 1;
      const auto script = [&](int, const Tokens& history, TokenId) {
        const int count = history.size() - 1;
        return count - next < right ? count : count + 1;
      };
      const Outcome outcome = rig.step({model, model, {}, script})[0];
      EXPECT_EQ(outcome.verdict.accepted, right);
      EXPECT_EQ(outcome.verdict.next, next + right);
      for (int place = 0; place <= kDrafts; ++place) {
        EXPECT_EQ(outcome.logprobs[place].chosen.token, place <= right ? next + place : kNoToken);
      }
    }
  }
}

TEST_P(VerifyTest, MinTokensEndsInsideABlock) {
  Rig rig = make_rig({.max_drafts = 4});
  rig.admit(0, {.logit_bias = {{8, 100}}, .min_tokens = 3, .stop_token_ids = {8}}, {0, 1, 2}, 2);
  rig.step({target_, target_});
  using testing::Ne;
  EXPECT_THAT(rig.tokens(0), testing::ElementsAre(0, 1, 2, Ne(8), Ne(8), 8, 8, 8));
}

TEST_P(VerifyTest, AllowedTokensActAsABiasAgainstAllOthers) {
  for (const VerificationRule rule : kRules) {
    for (SamplingParams allowing : varied_requests()) {
      allowing.allowed_token_ids = {5, 8, 8, 127, 128, 400, 599};
      SamplingParams biased = allowing;
      biased.allowed_token_ids.clear();
      std::erase_if(biased.logit_bias, [](const LogitBias& entry) { return entry.token == 600; });
      for (TokenId token = 0; token < kVocabSize; ++token) {
        if (std::ranges::count(allowing.allowed_token_ids, token) == 0)
          biased.logit_bias.push_back({token, -1e30F});
      }
      Rig rig = make_rig({.max_drafts = 3, .rule = rule});
      const std::vector<Transcript> expected = transcribe(rig, {biased}, {target_, draft_}, 6);
      EXPECT_EQ(transcribe(rig, {allowing}, {target_, draft_}, 6), expected);
    }
  }
}

TEST_P(VerifyTest, NamedTokensGetTheModelsLogprobsOnAnyNumberOfRanks) {
  const Tokens named = {600, 0, 299, 17};
  const Logits logits = target_(0, {0});
  double mass = 0;
  for (const float logit : logits) mass += std::exp(double{logit});
  Tokens by_logit = named;
  std::ranges::sort(by_logit, std::greater(), [&](TokenId token) { return logits[token]; });
  for (const int ranks : {1, 3}) {
    on_rank_threads(GetParam(), ranks, [&](Device& device, Communicator& communicator) {
      Rig rig(device, communicator, {kVocabSize});
      rig.admit(0, {.logit_bias = {{17, 5}},
                    .logprobs = 1,
                    .allowed_token_ids = {3},
                    .logprob_token_ids = named});
      const auto [chosen, top] = rig.step({.target = target_})[0].logprobs[0];
      EXPECT_EQ(chosen.token, 3);
      for (size_t place = 0; place < named.size(); ++place) {
        ASSERT_EQ(top[place].token, by_logit[place]);
        EXPECT_NEAR(top[place].logprob, logits[by_logit[place]] - std::log(mass), 1e-4);
      }
      EXPECT_EQ(top[named.size()].token, kNoToken);
    });
  }
}

TEST_P(VerifyTest, ANanRowFailsItsSequenceAloneAndOnlyIfItIsReached) {
  const auto spoiled = [&](const Model& model, int bad_slot) {
    return [&model, bad_slot](int slot, const Tokens& history) {
      const bool bad = slot == bad_slot && history.size() == 3;
      return bad ? Logits(kVocabSize, NAN) : model(slot, history);
    };
  };
  for (const VerificationRule rule : kRules) {
    Rig rig = make_rig({.slots = 3, .max_drafts = 4, .rule = rule});
    for (int slot = 0; slot < 3; ++slot) rig.admit(slot, {.top_p = 0.9F});
    const std::vector<Outcome> outcomes = rig.step({spoiled(target_, 0), spoiled(target_, 1)});
    EXPECT_EQ(outcomes[0].verdict.accepted, 2);
    EXPECT_EQ(outcomes[0].verdict.next, kNoToken);
    EXPECT_EQ(outcomes[1].drafts.size(), 2) << "a NaN draft row ends the drafts";
    EXPECT_EQ(rig.tokens(1).size(), 4);
    EXPECT_EQ(rig.tokens(2).size(), 6);

    rig.admit(0, {.temperature = 0});
    const auto wrong = [](int, const Tokens&, TokenId pick) { return (pick + 1) % kVocabSize; };
    EXPECT_NE(rig.step({spoiled(target_, 0), target_, {}, wrong})[0].verdict.next, kNoToken);
  }
}

}  // namespace
}  // namespace outrider
