#include "engine/ranks/messages.h"

#include <gtest/gtest.h>

namespace outrider {
namespace {

StepPlan example_plan() {
  const SamplingParams sampling{.top_k = 3, .logit_bias = {{4, 0.5F}}, .logprobs = 2};
  StepPlan plan{.number = 9,
                .admissions = {{1, {5, 6, 7}, 2, 40, sampling, {}, kNoGrammar, 3, 4, 16}},
                .grants = {{1, 0, {8, 3}, true}},
                .prefills = {{1, {0, 2}}},
                .drafter_prefills = {{1, {0, 1}}},
                .decodes = {{1, 4}},
                .stages = 6,
                .wants_logprobs = true,
                .verify_rows = 3,
                .scored = {{1, {1, 2}, 5}},
                .saves = {{1, 32, 7}}};
  std::ranges::fill(std::as_writable_bytes(std::span(&plan.chances, 1)), std::byte{0x3E});
  return plan;
}

TEST(Messages, APlanArrivesWhole) {
  const auto plan = expect<StepPlan>(decode_to_rank(encode_to_rank(example_plan())));
  EXPECT_EQ(plan.number, 9);
  EXPECT_EQ(plan.admissions.at(0).tokens, std::vector({5, 6, 7}));
  EXPECT_EQ(plan.admissions.at(0).sampling.logit_bias.at(0).bias, 0.5F);
  EXPECT_EQ(plan.admissions.at(0).sampling.logprobs, 2);
  EXPECT_EQ(plan.grants.at(0).pages, std::vector({8, 3}));
  EXPECT_TRUE(plan.grants.at(0).is_sliding);
  EXPECT_EQ(plan.prefills.at(0).positions, (Range{0, 2}));
  EXPECT_EQ(plan.decodes.at(0).max_drafts, 4);
  EXPECT_EQ(plan.drafter_prefills.at(0).positions, (Range{0, 1}));
  EXPECT_EQ(plan.admissions.at(0).snapshot, 4);
  EXPECT_EQ(plan.admissions.at(0).snapshot_position, 16);
  EXPECT_EQ(plan.saves.at(0).snapshot, 7);
  EXPECT_EQ(plan.stages, 6);
  EXPECT_TRUE(plan.wants_logprobs);
  EXPECT_EQ(plan.verify_rows, 3);
  EXPECT_EQ(plan.scored.at(0).alternatives, 5);
  EXPECT_EQ(std::ranges::count(std::as_bytes(std::span(&plan.chances, 1)), std::byte{0x3E}),
            sizeof plan.chances);
}

TEST(Messages, ADamagedMessageIsRefused) {
  const std::string bytes = encode_to_rank(example_plan());
  for (size_t size = 0; size < bytes.size(); ++size) {
    EXPECT_THROW(decode_to_rank(bytes.substr(0, size)), Error) << size;
  }
  EXPECT_THROW(decode_to_rank(bytes + "x"), Error);
  EXPECT_THROW(decode_to_rank("\x7F" + bytes.substr(1)), Error);
  EXPECT_THROW(expect<Start>(decode_to_rank(bytes)), Error);
}

}  // namespace
}  // namespace outrider
