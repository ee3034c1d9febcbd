#include <gmock/gmock.h>

#include <cmath>

#include "tests/sampling/cases.h"
#include "tests/support/backends.h"
#include "tests/support/ranks.h"

namespace outrider {
namespace {

using ArgmaxTest = BackendTest;
OUTRIDER_ON_BOTH_BACKENDS(ArgmaxTest);

// Notes the bytes that this rank contributes to each collective.
class CountingCommunicator final : public Communicator {
 public:
  explicit CountingCommunicator(Communicator& inner) : inner_(inner) {}

  int rank() const override { return inner_.rank(); }
  int size() const override { return inner_.size(); }
  void all_gather(const void* part, void* gathered, size_t bytes) override {
    sent_.push_back(bytes);
    inner_.all_gather(part, gathered, bytes);
  }
  void all_reduce(const Matrix& values) override {
    sent_.push_back(values.bytes());
    inner_.all_reduce(values);
  }

  std::vector<size_t> take_sent() { return std::exchange(sent_, {}); }

 private:
  Communicator& inner_;
  std::vector<size_t> sent_;
};

// The checker allows a greedy row just one token: the first with the largest logit.
TEST_P(ArgmaxTest, EqualsTheFullVocabularyWithTiesInsideAndAcrossRanks) {
  constexpr int kVocabSize = 1999;
  const std::vector<Tokens> peaks = {
      {},         {0},          {1998},      {5, 6},       {130, 300},
      {499, 500}, {1023, 1024}, {1600, 700}, {1997, 1998}, {3, 600, 1200, 1900}};
  std::mt19937 random(5);
  std::vector<RowCase> cases = {{Logits(kVocabSize, -3), {.temperature = 0, .logprobs = 2}}};
  for (const Tokens& tied : peaks) {
    cases.push_back({normal_logits(kVocabSize, 2, random), cases[0].params});
    for (const TokenId token : tied) cases.back().logits[token] = 11;
  }
  CaseChecker(cases).check_at_all_shard_counts(GetParam());
}

// The rig's columns past the shard hold NaN, so reading one would cost the row its pick.
TEST_P(ArgmaxTest, NeverPicksPaddingWhenAllRealLogitsAreNegative) {
  std::vector<RowCase> cases;
  for (const float temperature : {0.0F, 1.0F}) {
    cases.push_back({Logits(37, -1e4F), {.temperature = temperature}});
    cases.back().logits[36] = -9990;
  }
  CaseChecker(cases).check_at_all_shard_counts(GetParam());
}

void expect_traffic(DeviceKind kind, const SamplingParams& params, VerificationRule rule,
                    const std::vector<size_t>& bytes_per_row) {
  constexpr int kRows = 5;
  for (const int ranks : {2, 4}) {
    on_rank_threads(kind, ranks, [&](Device& device, Communicator& inner) {
      CountingCommunicator communicator(inner);
      Rig rig(device, communicator, {.vocab_size = 5001, .slots = kRows, .rule = rule});
      for (int slot = 0; slot < kRows; ++slot) rig.admit(slot, params);
      std::vector<size_t> expected = bytes_per_row;
      for (size_t& bytes : expected) bytes *= kRows;
      const Model model = chain_model(5001, 2);
      rig.pick(model);
      EXPECT_EQ(communicator.take_sent(), expected) << "drafting";
      rig.step({.target = model});
      EXPECT_EQ(communicator.take_sent(), expected) << "verifying";
    });
  }
}

TEST_P(ArgmaxTest, AGreedyRowCostsEachRankTwelveBytes) {
  for (const auto rule : {VerificationRule::kCoupled, VerificationRule::kRatio}) {
    expect_traffic(GetParam(), {.temperature = 0, .top_k = 20, .top_p = 0.5F}, rule, {12});
  }
}

TEST_P(ArgmaxTest, OtherRowsSendTheDocumentedSummaries) {
  const auto expect = [&](const SamplingParams& params, const std::vector<size_t>& bytes) {
    expect_traffic(GetParam(), params, VerificationRule::kCoupled, bytes);
  };
  expect({.temperature = 0.8F, .repetition_penalty = 1.2F, .logit_bias = {{3, 1}}}, {12});
  expect({.min_p = 0.1F}, {8, 12});
  expect({.top_k = 64, .top_p = 0.9F, .min_p = 0.1F}, {528, 12});
  expect({.top_p = 0.9F}, {8, 4096, 12, 4096, 4096, 12});
  expect({.top_k = 65}, {8, 4096, 4096, 4096, 4096, 12});
}

}  // namespace
}  // namespace outrider
