#include <gmock/gmock.h>

#include <cmath>

#include "sampling/controls.h"
#include "sampling/noise.h"
#include "tests/sampling/cases.h"
#include "tests/support/backends.h"
#include "tests/support/ranks.h"

namespace outrider {
namespace {

using ControlsTest = BackendTest;
OUTRIDER_ON_BOTH_BACKENDS(ControlsTest);

std::vector<RowCase> random_cases(int count, int vocab_size) {
  std::mt19937 random(vocab_size);
  std::vector<RowCase> cases;
  std::generate_n(std::back_inserter(cases), count,
                  [&] { return random_case(vocab_size, random); });
  return cases;
}

TEST_P(ControlsTest, EachControlAloneMatchesTheReference) {
  const std::vector<SamplingParams> singles = {
      {},
      {.temperature = 0},
      {.temperature = 9e-6F},
      {.temperature = 1e-5F},
      {.temperature = 0.7F},
      {.temperature = 1e6F},
      {.top_k = 1},
      {.top_k = kMaxListedTopK},
      {.top_k = kMaxListedTopK + 1},
      {.top_k = 1 << 30},
      {.top_p = 1e-9F},
      {.top_p = 0.8F},
      {.min_p = 0.05F},
      {.min_p = 1},
      {.repetition_penalty = 1.3F},
      {.presence_penalty = 1.1F},
      {.frequency_penalty = 0.6F},
      {.logit_bias = {{0, 7}, {1000, 5}, {17, -100}}},
      {.min_tokens = 30, .stop_token_ids = {0, 500, 1000}},
      {.logprobs = kMaxTopLogprobs},
  };
  std::vector<RowCase> cases = random_cases(4 * singles.size(), 1001);
  for (size_t i = 0; i < cases.size(); ++i) {
    cases[i].params = singles[i % singles.size()];
    cases[i].params.seed = i;
  }
  CaseChecker(cases).check_at_all_shard_counts(GetParam());
}

TEST_P(ControlsTest, RandomMixesMatchTheReference) {
  for (const int vocab_size : {1, 3, 33, 127, 129, 4099}) {
    CaseChecker(random_cases(60, vocab_size)).check_at_all_shard_counts(GetParam());
  }
}

TEST_P(ControlsTest, LargeVocabulariesMatchTheReference) {
  for (const int vocab_size : {151'937, 262'144, 270'001}) {
    std::vector<RowCase> cases = random_cases(4, vocab_size);
    cases[0].params = {.top_p = 0.9F};
    cases[1].params = {.top_k = 50, .top_p = 0.95F, .logprobs = kMaxTopLogprobs};
    CaseChecker(cases).check_at_all_shard_counts(GetParam());
  }
}

TEST_P(ControlsTest, SoftCappingComesBeforeEverything) {
  CaseChecker(random_cases(60, 777), /*soft_cap=*/30).check_at_all_shard_counts(GetParam());
}

// A cut in the bin of the winner, which is rare in a long row, takes the second draw.
TEST_P(ControlsTest, WinnersAtTheEdgeOfTheNucleusAreExact) {
  std::mt19937 random(3);
  std::vector<RowCase> cases;
  for (uint64_t seed = 0; seed < 100; ++seed) {
    cases.push_back({normal_logits(300, 0.02F, random), {.top_p = 0.4F, .seed = seed}});
  }
  CaseChecker(cases).check_at_all_shard_counts(GetParam());
}

// No group's noise falls on an allowed token, and no token stands out, so bounds rule out little:
// more tokens stay in the running than the draw can set aside.
TEST_P(ControlsTest, ACrowdOfContendersIsScoredInFull) {
  std::vector<RowCase> cases;
  for (uint64_t seed = 0; seed < 8; ++seed) {
    Logits row(size_t{40} * kGroupSize, 0);
    for (int group = 0; group < 40; ++group) row[Noise{seed}.of_group(group).owner] = -kInfinity;
    cases.push_back({row, {.seed = seed}});
  }
  CaseChecker(cases).check_at_all_shard_counts(GetParam());
}

TEST_P(ControlsTest, AllTiesAtAThresholdAreKept) {
  Logits tied(3001, 0);  // more than any list holds
  for (size_t token = 0; token < tied.size(); token += 2) tied[token] = -0.0F;
  tied[1500] = 1;
  tied[7] = -1;
  std::vector<RowCase> cases;
  for (const int top_k : {0, 2, 64, 100}) {
    cases.push_back({tied, {.top_k = top_k, .top_p = 0.5F, .logprobs = 20}});
  }
  CaseChecker(cases).check_at_all_shard_counts(GetParam());

  const auto communicator = make_communicator(device());
  Rig rig(device(), *communicator, {.vocab_size = 3001});
  rig.admit(0, cases[1].params);
  EXPECT_THAT(rig.probabilities(rows_by_slot({tied}))[0], testing::Contains(0.0F).Times(1));
}

// With few distinct logits the k-th is often tied, within a shard or across shards. The token is
// drawn from the lists only if they hold every tie that is kept.
TEST_P(ControlsTest, TiesAtTheEndOfAListCanBeDrawn) {
  std::mt19937 random(5);
  std::vector<RowCase> cases;
  for (int i = 0; i < 96; ++i) {
    Logits row = normal_logits(700, 1, random);
    for (float& logit : row) logit = std::round(4 * logit) / 4;
    cases.push_back({row, {.top_k = 1 + i % 12, .top_p = i % 5 == 0 ? 0.7F : 1, .seed = random()}});
  }
  CaseChecker(cases).check_at_all_shard_counts(GetParam());
}

TEST_P(ControlsTest, ARowWithNanOrInfinityOrNoAllowedTokenHasNoPick) {
  constexpr int kVocabSize = 1003;
  std::vector<RowCase> cases = random_cases(50, kVocabSize);
  for (size_t i = 0; i < cases.size(); i += 5) {  // every fifth row stays sound
    cases[i].logits[i * 20] = NAN;
    cases[i + 1].logits[kVocabSize - 1 - i] = INFINITY;
    cases[i + 2].logits.assign(kVocabSize, i % 2 == 0 ? NAN : -INFINITY);
    cases[i + 3].logits.assign(kVocabSize, -INFINITY);
    cases[i + 3].logits[9] = 1;
    cases[i + 3].params.stop_token_ids = {9};
    cases[i + 3].params.min_tokens = 100;
  }
  CaseChecker(cases).check_at_all_shard_counts(GetParam());
}

TEST_P(ControlsTest, MixesMatchBetweenProcessesFromGraphs) {
  on_rank_processes(GetParam(), 2, [](Device& device, Communicator& communicator) {
    CaseChecker(random_cases(24, 2051)).check(device, communicator, {.graphs = true});
  });
}

}  // namespace
}  // namespace outrider
