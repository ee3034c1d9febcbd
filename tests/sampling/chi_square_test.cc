#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "tests/sampling/cases.h"
#include "tests/support/backends.h"
#include "tests/support/ranks.h"

namespace outrider {
namespace {

using ChiSquareTest = BackendTest;
OUTRIDER_ON_BOTH_BACKENDS(ChiSquareTest);

// Replies of three tokens, out of five that share quads, groups and shards in various ways.
constexpr int kNarrowVocabSize = 135;
constexpr std::array<TokenId, 5> kLiveTokens = {1, 2, 70, 129, 133};
constexpr int kReplyLength = 3;
constexpr int kPossibleReplies = 125;
constexpr int kReplies = 3000;

Model narrow_model(float blur) {
  return [model = chain_model(kLiveTokens.size(), 0.8F, blur)](int slot, const Tokens& history) {
    const Logits live = model(slot, history);
    Logits logits(kNarrowVocabSize, -INFINITY);
    for (size_t i = 0; i < live.size(); ++i) logits[kLiveTokens[i]] = live[i];
    return logits;
  };
}

Tokens history_with_reply(int reply) {
  Tokens history{0};
  for (int i = 0; i < kReplyLength; ++i, reply /= kLiveTokens.size()) {
    history.push_back(kLiveTokens[reply % kLiveTokens.size()]);
  }
  return history;
}

double reply_probability(const Tokens& history, const SamplingParams& params) {
  const Model target = narrow_model(0);
  double probability = 1;
  for (Tokens before{history[0]}; before != history; before.push_back(history[before.size()])) {
    const auto logits = reference::processed(target(0, before), {params, before, 1});
    probability *= reference::distribution(logits, params)[history[before.size()]];
  }
  return probability;
}

enum class Fault : uint8_t {
  kNone,
  kDraftIsNotASample,  // the sampler takes an argmax for a sample of the draft's distribution
  kLenient,            // one rejected first draft in four is committed all the same
};

struct Experiment {
  VerificationRule rule = VerificationRule::kCoupled;
  DraftSampleMethod method = DraftSampleMethod::kSample;
  SamplingParams params;
  Fault fault = Fault::kNone;
};

void generate_replies(Rig& rig, const Experiment& experiment) {
  SamplingParams params = experiment.params;
  for (int slot = 0; slot < kReplies; ++slot, ++params.seed) rig.admit(slot, params);
  StepOptions step{.target = narrow_model(0), .draft = narrow_model(1)};
  step.drafts = [&](int slot) { return rig.tokens(slot).size() > kReplyLength ? 0 : 2; };
  if (experiment.fault == Fault::kDraftIsNotASample) {
    step.script = [&](int slot, const Tokens& history, TokenId /*pick*/) {
      const Logits logits = step.draft(slot, history);
      return static_cast<TokenId>(std::ranges::max_element(logits) - logits.begin());
    };
  }
  const std::vector<Outcome> first = rig.step(step);
  for (int slot = 0; slot < kReplies && experiment.fault == Fault::kLenient; slot += 4) {
    params.seed = slot;
    rig.admit(slot, params, {0, first[slot].drafts[0]});
  }
  for (int i = 1; i < kReplyLength; ++i) rig.step(step);
}

// Scores the joint distribution of whole replies, which span steps, against the target's.
double score_replies(DeviceKind kind, int ranks, const Experiment& experiment) {
  std::map<Tokens, int> seen;
  on_rank_threads(kind, ranks, [&](Device& device, Communicator& communicator) {
    Rig rig(device, communicator,
            {.vocab_size = kNarrowVocabSize,
             .slots = kReplies,
             .max_drafts = 2,
             .rule = experiment.rule,
             .draft_method = experiment.method});
    generate_replies(rig, experiment);
    for (int slot = 0; slot < kReplies && communicator.rank() == 0; ++slot) {
      ++seen[{rig.tokens(slot).begin(), rig.tokens(slot).begin() + 1 + kReplyLength}];
    }
  });
  std::vector<int> counts;
  reference::Values probabilities;
  for (int reply = 0; reply < kPossibleReplies; ++reply) {
    counts.push_back(seen[history_with_reply(reply)]);
    probabilities.push_back(reply_probability(history_with_reply(reply), experiment.params));
  }
  EXPECT_EQ(std::reduce(counts.begin(), counts.end()), kReplies);
  return reference::chi_square_score(counts, probabilities);
}

void expect_fair(DeviceKind kind, VerificationRule rule, DraftSampleMethod method) {
  const std::vector<std::pair<int, SamplingParams>> settings = {
      {1, {}},
      {1, {.temperature = 1.5F, .top_p = 0.85F, .presence_penalty = 0.7F}},
      {2, {.temperature = 0.8F, .top_k = 4, .top_p = 0.95F, .repetition_penalty = 1.6F}},
      {4,
       {.frequency_penalty = 0.8F,
        .logit_bias = {{70, 0.9F}},
        .min_tokens = 2,
        .stop_token_ids = {129}}},
      {1, {.min_p = 0.25F}},
  };
  for (size_t i = 0; i < settings.size(); ++i) {
    const auto& [ranks, params] = settings[i];
    EXPECT_LT(score_replies(kind, ranks, {rule, method, params}), reference::kPassingScore)
        << "setting " << i;
  }
}

TEST_P(ChiSquareTest, TheCoupledRuleSamplesTheTarget) {
  expect_fair(GetParam(), VerificationRule::kCoupled, DraftSampleMethod::kSample);
}

TEST_P(ChiSquareTest, TheRatioRuleWithResidualCorrectionSamplesTheTarget) {
  expect_fair(GetParam(), VerificationRule::kRatio, DraftSampleMethod::kSample);
}

TEST_P(ChiSquareTest, TheRatioRuleWithExcludedTokenCorrectionSamplesTheTarget) {
  expect_fair(GetParam(), VerificationRule::kRatio, DraftSampleMethod::kGreedy);
}

TEST_P(ChiSquareTest, BiasedControlsFail) {
  constexpr auto kRatio = VerificationRule::kRatio;
  for (const Experiment& biased : std::vector<Experiment>{
           {.fault = Fault::kLenient},
           {.rule = kRatio, .fault = Fault::kDraftIsNotASample},
           {.rule = kRatio, .method = DraftSampleMethod::kGreedy, .fault = Fault::kLenient}}) {
    EXPECT_GT(score_replies(GetParam(), 1, biased), reference::kPassingScore + 2);
  }
}

// Dense rows, in which a token's noise is tied most closely to its group's.
TEST_P(ChiSquareTest, RandomMixesOfControlsSampleTheirDistribution) {
  constexpr int kVocabSize = 261;
  std::mt19937 random(11);
  const auto communicator = make_communicator(device());
  Rig rig(device(), *communicator, {.vocab_size = kVocabSize, .slots = kReplies});
  for (int mix = 0; mix < 12; ++mix) {
    RowCase row = random_case(kVocabSize, random);
    row.params.temperature = std::max(row.params.temperature, 0.6F);
    for (int slot = 0; slot < kReplies; ++slot, ++row.params.choice) {
      rig.admit(slot, row.params, row.history, row.prompt_length);
    }
    const auto logits = reference::processed(
        row.logits, {row.params, row.history, static_cast<size_t>(row.prompt_length)});
    if (!reference::has_token(logits)) continue;
    std::vector<int> counts(kVocabSize);
    for (const Pick& pick : rig.pick([&](int, const Tokens&) { return row.logits; })) {
      ++counts.at(pick.id);
    }
    EXPECT_LT(reference::chi_square_score(counts, reference::distribution(logits, row.params)),
              reference::kPassingScore)
        << "mix " << mix;
  }
}

}  // namespace
}  // namespace outrider
