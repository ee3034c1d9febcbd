#include "sampling/noise.h"

#include <gmock/gmock.h>

#include <set>

#include "tests/sampling/reference.h"

namespace outrider {
namespace {

// The known answers published with the Random123 library.
TEST(Noise, PhiloxGivesThePublishedVectors) {
  using testing::ElementsAre;
  EXPECT_THAT(philox({}, 0).words, ElementsAre(0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8));
  EXPECT_THAT(philox({~0U, ~0U, ~0U, ~0U}, ~uint64_t{0}).words,
              ElementsAre(0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd));
  EXPECT_THAT(philox({0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344}, 0x299f31d0a4093822).words,
              ElementsAre(0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1));
}

// The bins halve towards zero, where a group's shared minimum would show as dependence.
TEST(Noise, TokensOfOneGroupAreIndependentExponentials) {
  constexpr int kSide = 9;
  const auto bin_of = [](float variate) {
    return std::min(kSide - 1, static_cast<int>(-std::log2(-std::expm1(-double{variate}))));
  };
  const auto share = [](int bin) { return std::exp2(-std::min(bin + 1, kSide - 1)); };
  std::vector<int> counts(kSide * kSide);
  reference::Values probabilities(counts.size());
  for (int cell = 0; cell < kSide * kSide; ++cell) {
    probabilities[cell] = share(cell / kSide) * share(cell % kSide);
  }
  for (int position = 0; position < 40'000; ++position) {
    const Noise noise{.seed = 9, .position = position};
    const GroupNoise group = noise.of_group(1);
    for (TokenId first = kGroupSize; first < 2 * kGroupSize; first += kQuadSize) {
      const Quad variates = noise.of_quad(first, group);
      ++counts[bin_of(variates[0]) * kSide + bin_of(variates[1])];
      ++counts[bin_of(variates[2]) * kSide + bin_of(variates[3])];
    }
  }
  EXPECT_LT(reference::chi_square_score(counts, probabilities), reference::kPassingScore);
}

TEST(Noise, EveryFieldChangesIt) {
  std::set<float> variates;
  const std::vector<Noise> noises = {{},
                                     {.seed = 1},
                                     {.seed = uint64_t{1} << 32},
                                     {.choice = 1},
                                     {.position = 1},
                                     {.past_anchor = 1},
                                     {.purpose = Purpose::kDraft},
                                     {.purpose = Purpose::kCorrection}};
  for (const Noise& noise : noises) variates.insert(noise.of_token(5));
  EXPECT_EQ(variates.size(), noises.size());
}

}  // namespace
}  // namespace outrider
