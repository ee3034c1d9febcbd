#include "tests/sampling/cases.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "sampling/noise.h"
#include "tests/support/ranks.h"

namespace outrider {
namespace {

using Expected = CaseChecker::Expected;

template <class T>
T one_of(std::initializer_list<T> options, std::mt19937& random) {
  return options.begin()[random() % options.size()];
}

Expected expect(const RowCase& row, float soft_cap) {
  constexpr double kFilterSlack = 4e-6;
  const SamplingParams& params = row.params;
  Expected expected{.raw = reference::capped(row.logits, soft_cap)};
  expected.processed = reference::processed(
      row.logits, {params, row.history, static_cast<size_t>(row.prompt_length), soft_cap});
  expected.narrow = reference::distribution(expected.processed, params, -kFilterSlack);
  expected.wide = reference::distribution(expected.processed, params, kFilterSlack);
  if (!reference::has_token(expected.processed)) return expected;
  if (params.logprobs) expected.raw_ranking = reference::ranking(expected.raw);
  expected.tolerance = 2e-5 + 1e-6 * std::abs(std::ranges::max(expected.processed));
  expected.scores = expected.processed;
  const Noise noise{params.seed, params.choice, static_cast<int>(row.history.size()) - 1};
  for (TokenId token = 0; token < std::ssize(row.logits); ++token) {
    if (reference::is_greedy(params) || expected.wide[token] == 0) continue;
    expected.scores[token] -= std::log(double{noise.of_token(token)});
  }
  return expected;
}

// Within the bounds, a token has probability 0 exactly if it is not allowed.
void check_probabilities(const Logits& actual, Range shard, const Expected& expected) {
  const double margin = 1 + 2 * expected.tolerance;
  for (TokenId token = shard.begin; token < shard.end; ++token) {
    const auto [low, high] = std::minmax(expected.narrow[token], expected.wide[token]);
    const double probability = actual[token - shard.begin];
    constexpr double kUnderflow = 1e-11;
    if (probability >= low / margin - kUnderflow &&
        probability <= high * margin + high * 1e-5 + (high > 0 ? kUnderflow : 0)) {
      continue;
    }
    FAIL() << "token " << token << " has probability " << probability << ", not " << high;
  }
}

void check_pick(const Pick& pick, const Expected& expected) {
  if (expected.scores.empty()) {
    EXPECT_EQ(pick.id, kNoToken);
    return;
  }
  ASSERT_TRUE(pick.id >= 0 && pick.id < std::ssize(expected.wide)) << pick.id;
  ASSERT_GT(expected.wide[pick.id], 0) << "token " << pick.id << " is not allowed";
  for (size_t token = 0; token < expected.scores.size(); ++token) {
    if (expected.narrow[token] > 0 && expected.scores[token] > expected.scores[pick.id] + 1e-5) {
      FAIL() << "token " << token << " scores higher than the pick " << pick.id;
    }
  }
  const double logit = expected.processed[pick.id];
  EXPECT_NEAR(pick.logit, logit, expected.tolerance + 1e-6 * std::abs(logit));
  EXPECT_NEAR(pick.logsumexp, reference::logsumexp(expected.processed), expected.tolerance);
}

void check_logprobs(const Logprobs& report, TokenId token, int wanted, const Expected& expected) {
  const double logsumexp = reference::logsumexp(expected.raw);
  EXPECT_EQ(report.chosen.token, token);
  EXPECT_NEAR(report.chosen.logprob, expected.raw[token] - logsumexp, 2e-5);
  for (int place = 0; place < kMaxTopLogprobs; ++place) {
    const bool listed = place < wanted && place < std::ssize(expected.raw) &&
                        std::isfinite(expected.raw[expected.raw_ranking[place]]);
    const auto [id, logprob] = report.top[place];
    ASSERT_EQ(id, listed ? expected.raw_ranking[place] : kNoToken) << "alternative " << place;
    EXPECT_NEAR(logprob, listed ? expected.raw[id] - logsumexp : 0, 2e-5);
  }
}

}  // namespace

Logits random_logits(int vocab_size, std::mt19937& random) {
  Logits logits = normal_logits(vocab_size, one_of({0.5F, 1.0F, 4.0F}, random), random);
  const float step = one_of({0.0F, 0.0F, 0.0625F, 2.0F}, random);
  const unsigned masked_percent = one_of({0, 0, 30, 99}, random);
  const float offset = one_of({0.0F, 0.0F, -20.0F}, random);
  for (float& logit : logits) {
    logit = offset + (step > 0 ? std::round(logit / step) * step : logit);
    if (random() % 100 < masked_percent) logit = -kInfinity;
  }
  if (random() % 6 == 0) std::ranges::sort(logits);
  return logits;
}

RowCase random_case(int vocab_size, std::mt19937& random) {
  RowCase row{.logits = random_logits(vocab_size, random), .history = {}, .prompt_length = 4};
  const Tokens order = reference::ranking({row.logits.begin(), row.logits.end()});
  const auto likely = [&] { return order[random() % std::min(vocab_size, 12)]; };
  std::generate_n(std::back_inserter(row.history), 4 + random() % 8, likely);
  row.params = {.temperature = one_of({0.0F, 1e-3F, 0.6F, 1.0F, 1.0F, 2.5F}, random),
                .top_k = one_of({0, 0, 0, -1, 1, 20, 64, 65, 1000}, random),
                .top_p = one_of({1.0F, 1.0F, 0.3F, 0.9F, 0.999F}, random),
                .min_p = one_of({0.0F, 0.0F, 0.002F, 0.2F}, random),
                .seed = random() * uint64_t{0x100000001},
                .choice = static_cast<uint32_t>(random() % 3)};
  SamplingParams& params = row.params;
  if (random() % 2 == 0) params.logprobs = one_of({0, 3, 20}, random);
  if (random() % 3 == 0) return row;
  params.repetition_penalty = one_of({1.0F, 0.83F, 1.37F}, random);
  params.presence_penalty = one_of({0.0F, -0.41F, 1.5F}, random);
  params.frequency_penalty = one_of({0.0F, -0.13F, 0.75F}, random);
  params.min_tokens = one_of({0, 4}, random);
  params.stop_token_ids = {order[0], likely()};
  if (random() % 2 == 0) params.logit_bias = {{likely(), one_of({-100.0F, 2.25F}, random)}};
  return row;
}

CaseChecker::CaseChecker(std::vector<RowCase> cases, float soft_cap)
    : cases_(std::move(cases)), soft_cap_(soft_cap) {
  for (const RowCase& row : cases_) expected_.push_back(expect(row, soft_cap));
}

void CaseChecker::check(Device& device, Communicator& communicator, RigOptions options) const {
  options.vocab_size = cases_[0].logits.size();
  options.slots = cases_.size();
  options.soft_cap = soft_cap_;
  Rig rig(device, communicator, options);
  for (int slot = 0; slot < options.slots; ++slot) {
    rig.admit(slot, cases_[slot].params, cases_[slot].history, cases_[slot].prompt_length);
  }
  const Model model = [&](int slot, const Tokens& /*history*/) { return cases_[slot].logits; };
  const std::vector<Logits> probabilities = rig.probabilities(model);
  const std::vector<Pick> picks = rig.pick(model);
  const std::vector<Outcome> outcomes = rig.step({.target = model});
  for (int slot = 0; slot < options.slots; ++slot) {
    const SamplingParams& params = cases_[slot].params;
    SCOPED_TRACE(concat("row ", slot, " of ", options.vocab_size, " tokens, temperature ",
                        params.temperature, ", top_k ", params.top_k, ", top_p ", params.top_p,
                        ", min_p ", params.min_p));
    check_probabilities(probabilities[slot], rig.shard(), expected_[slot]);
    check_pick(picks[slot], expected_[slot]);
    EXPECT_EQ(outcomes[slot].verdict.next, picks[slot].id);
    if (params.logprobs && picks[slot].id != kNoToken) {
      check_logprobs(outcomes[slot].logprobs[0], picks[slot].id, *params.logprobs, expected_[slot]);
    }
  }
}

void CaseChecker::check_at_all_shard_counts(DeviceKind kind) const {
  for (const int ranks : {1, 2, 4}) {
    on_rank_threads(kind, ranks, [&](Device& device, Communicator& communicator) {
      check(device, communicator, {.aligned = ranks < 4, .padding = ranks - 1});
    });
  }
}

}  // namespace outrider
