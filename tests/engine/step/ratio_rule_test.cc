// The sampler's own tests show each rule exact on given logits. This one shows that a whole step
// hands it the right logits: replies under the ratio rule are distributed as plain ones are.

#include <gtest/gtest.h>

#include <cmath>
#include <map>

#include "tests/engine/support/random_models.h"
#include "tests/engine/support/rig.h"
#include "tests/engine/support/tiny_model.h"
#include "tests/support/backends.h"

namespace outrider {
namespace {

constexpr int kReplies = 1500;
constexpr int kReplyTokens = 4;

// The two-sample chi-square statistic over whole replies, in standard deviations above its mean.
double distance(const std::vector<Reply>& first, const std::vector<Reply>& second) {
  std::map<std::vector<TokenId>, std::pair<double, double>> counts;
  for (const Reply& reply : first) ++counts[reply.tokens].first;
  for (const Reply& reply : second) ++counts[reply.tokens].second;
  double statistic = 0;
  for (const auto& [tokens, count] : counts) {
    statistic += std::pow(count.first - count.second, 2) / (count.first + count.second);
  }
  const auto freedom = static_cast<double>(counts.size() - 1);
  return (statistic - freedom) / std::sqrt(2 * freedom);
}

class RatioRule : public BackendTest {
 protected:
  Outcome sample(EngineOptions options, uint64_t first_seed, const Traffic& traffic = {},
                 const std::vector<TokenId>& prediction = {}) {
    options.max_num_seqs = 88;
    std::vector<Request> requests(kReplies, {make_prompt(3, 2), {.top_k = 2}, kReplyTokens});
    for (Request& request : requests) {
      if (!bias_.empty()) request.sampling = {.logit_bias = bias_};
      request.sampling.seed = first_seed++;
      request.prediction = prediction;
    }
    return Rig(device(), *make_communicator(device()), options).run(requests, traffic);
  }

  std::vector<LogitBias> bias_;  // if any, it limits the tokens in place of top_k
};

TEST_P(RatioRule, RepliesFollowTheTargetsDistribution) {
  const TinyModel target({.layers = 1});
  const TinyModel draft({.layers = 1, .noise = 0.05F});
  const std::vector<Reply> plain = sample(tiny_options(target.save()), 0).replies;
  for (const DraftSampleMethod method : {DraftSampleMethod::kSample, DraftSampleMethod::kGreedy}) {
    EngineOptions options = tiny_options(target.save(), draft.save(), 2);
    options.speculation.rule = VerificationRule::kRatio;
    options.speculation.draft_method = method;
    const Outcome outcome = sample(options, kReplies);
    EXPECT_LT(distance(plain, outcome.replies), 4);
    EXPECT_GT(outcome.accepted, outcome.drafted / 10);
    EXPECT_LT(outcome.accepted, outcome.drafted * 9 / 10);
  }
  // The control: what accepting every draft would give.
  EXPECT_GT(distance(plain, sample(tiny_options(draft.save()), kReplies).replies), 20);
}

TEST_P(RatioRule, StaysExactWithAdaptiveLengthAndLookup) {
  const TinyModel target({.layers = 1});
  const TinyModel draft({.layers = 1, .noise = 0.05F});
  const std::vector<Reply> plain = sample(tiny_options(target.save()), 0).replies;
  EngineOptions options = tiny_options(target.save(), draft.save(), 3);
  options.speculation.rule = VerificationRule::kRatio;
  options.speculation.lookup = true;
  const Outcome all_rows = sample(options, kReplies, {}, plain[0].tokens);
  EXPECT_LT(distance(plain, all_rows.replies), 4);

  // Rows are so dear that the requests compete for them.
  options.speculation.adaptive = true;
  const Traffic scarce{.costs = StepCosts{{{96, 1}, {128, 9}}, {{64, 0}}, {{64, 0}}}};
  for (const std::vector<TokenId>& prediction : {std::vector<TokenId>(), plain[0].tokens}) {
    const Outcome outcome = sample(options, kReplies, scarce, prediction);
    EXPECT_LT(distance(plain, outcome.replies), 4);
    EXPECT_GT(outcome.accepted, kReplies / 4);
    EXPECT_LT(outcome.drafted, all_rows.drafted / 2);
  }
}

// Its q is zero outside each row's candidates, which hold only some of the three likely tokens.
TEST_P(RatioRule, StaysExactWithTheCandidatesOfDflash2) {
  const RandomModels models;
  bias_ = {{1, 100}, {2, 99}, {3, 99}};
  EngineOptions options = models.with("dflash2");
  options.speculation.rule = VerificationRule::kRatio;
  const Outcome outcome = sample(options, kReplies);
  EXPECT_LT(distance(sample(models.plain(), 0).replies, outcome.replies), 4);
  EXPECT_GT(outcome.accepted, outcome.drafted / 10);
  EXPECT_LT(outcome.accepted, outcome.drafted * 8 / 10);
}

OUTRIDER_ON_BOTH_BACKENDS(RatioRule);

}  // namespace
}  // namespace outrider
