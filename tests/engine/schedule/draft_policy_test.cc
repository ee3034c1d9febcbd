#include "engine/schedule/draft_policy.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <functional>
#include <random>

#include "engine/schedule/buckets.h"

namespace outrider {
namespace {

constexpr int kPolicyDrafts = 4;

// A made-up GPU: rows are free up to 128, and a drafting pass costs 6% of a small step.
StepCosts paper_costs() {
  return {.verify = {{1, 1}, {128, 1.1}, {256, 1.4}, {512, 2.4}},
          .draft_one = {{1, 0.06}, {256, 0.09}},
          .draft_all = {{1, 0.24}, {256, 0.36}}};
}

// Drafts of each sequence are accepted at that sequence's rate, which their grade gives away.
class PaperServer {
 public:
  explicit PaperServer(int sequences)
      : sequences_(sequences),
        policy_(
            {.max_num_seqs = 256, .speculation = {.max_drafts = kPolicyDrafts, .adaptive = true}},
            paper_costs()) {}

  // Tokens per unit of time, under the policy or at a fixed depth.
  double run(int steps, const std::function<float(int)>& rate_of, std::optional<int> depth = {}) {
    const StepCosts costs = paper_costs();
    double tokens = 0;
    double time = 0;
    for (int step = 0; step < steps; ++step, ++step_) {
      last = depth ? DraftChoice{*depth} : policy_.choose({sequences_, sequences_, kPolicyDrafts});
      time += seconds_at(costs.verify, last.rows > 0 ? last.rows : sequences_ * (last.depth + 1)) +
              last.depth * seconds_at(costs.draft_one, sequences_);
      tokens += sequences_ + accept(rate_of, !depth);
    }
    return tokens / time;
  }

  DraftChoice last;

 private:
  int accept(const std::function<float(int)>& rate_of, bool observes) {
    const int drafting = last.depth > 0 ? std::min(sequences_, last.max_drafting) : 0;
    std::vector<std::pair<double, int>> claims(drafting * last.depth);
    for (int i = 0; i < std::ssize(claims); ++i) {
      claims[i] = {-std::pow(rate_of(i % drafting), 1 + i / drafting), i % drafting};
    }
    std::ranges::sort(claims);
    if (last.rows > 0) claims.resize(std::min<size_t>(claims.size(), last.rows - sequences_));
    std::vector<DecodeResult> results(drafting);
    for (const auto& [strength, sequence] : claims) ++results[sequence].drafts;
    int accepted = 0;
    for (int sequence = 0; sequence < drafting; ++sequence) {
      DecodeResult& result = results[sequence];
      result.grades.assign(last.depth, grade_of_probability(rate_of(sequence), false));
      std::bernoulli_distribution agrees(rate_of(sequence));
      while (result.accepted < result.drafts && agrees(random_)) ++result.accepted;
      if (observes) policy_.observe(step_, result, last.depth);
      accepted += result.accepted;
    }
    return accepted;
  }

  int sequences_;
  DraftPolicy policy_;
  uint64_t step_ = 1;
  std::mt19937_64 random_{7};
};

double over_best_fixed(int sequences, const std::function<float(int)>& rate_of) {
  const int steps = 1000 + 8000 / sequences;
  double best = 0;
  for (int depth = 0; depth <= kPolicyDrafts; ++depth) {
    best = std::max(best, PaperServer(sequences).run(steps, rate_of, depth));
  }
  return PaperServer(sequences).run(steps, rate_of) / best;
}

TEST(DraftPolicy, KeepsUpWithTheBestFixedLength) {
  for (const int sequences : {1, 8, 64, 256}) {
    for (const float rate : {0.0F, 0.3F, 0.75F, 0.95F}) {
      EXPECT_GT(over_best_fixed(sequences, [&](int) { return rate; }), 0.975)
          << sequences << " sequences at " << rate;
    }
  }
}

TEST(DraftPolicy, BeatsEveryFixedLengthWhenRequestsDiffer) {
  EXPECT_GT(over_best_fixed(128, [](int sequence) { return sequence % 4 == 0 ? 0.95F : 0.05F; }),
            1.1);
}

TEST(DraftPolicy, StopsDraftingAndComesBack) {
  for (const int sequences : {1, 64}) {
    PaperServer server(sequences);
    for (int round = 0; round < 2; ++round) {
      server.run(600, [](int) { return 0.0F; });
      EXPECT_GT(server.run(400, [](int) { return 0.0F; }),
                0.98 * sequences / seconds_at(paper_costs().verify, sequences));
      server.run(600, [](int) { return 0.9F; });
      EXPECT_GE(server.last.depth, 2);
    }
  }
}

TEST(StepCosts, InterpolateBetweenPointsAndScaleBeyondThem) {
  const CostCurve curve = {{2, 1}, {4, 3}};
  EXPECT_EQ(seconds_at(curve, 1), 1);
  EXPECT_EQ(seconds_at(curve, 3), 2);
  EXPECT_EQ(seconds_at(curve, 8), 6);
  EXPECT_EQ(next_row_count(1), 2);
  EXPECT_EQ(next_row_count(4), 6);
  EXPECT_EQ(next_row_count(200), 256);
}

}  // namespace
}  // namespace outrider
