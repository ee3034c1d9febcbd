#include "engine/schedule/cache_sizes.h"

#include <gtest/gtest.h>

#include <random>

#include "engine/ops/kv_layout.h"

namespace outrider {
namespace {

constexpr size_t kGib = size_t{1} << 30;
constexpr CacheCosts kRoundCosts{.kv_bytes_per_token = 64 << 10, .state_bytes = 128 << 20};

std::pair<int, int> tokens_and_states(const EngineConfig& config, size_t bytes,
                                      const CacheCosts& costs = kRoundCosts) {
  const CacheSizes sizes = share_cache_memory(config, costs, bytes);
  return {sizes.kv_pages * kPageTokens, sizes.states};
}

TEST(CacheSizes, StatesGetHalfOfWhatOneLongSequenceCanSpare) {
  EngineConfig config{.max_model_len = 262144, .max_num_seqs = 256, .enable_prefix_caching = true};
  EXPECT_EQ(tokens_and_states(config, 40 * kGib), std::pair(327680, 160));
  EXPECT_EQ(tokens_and_states(config, 20 * kGib), std::pair(262144, 32));
  EXPECT_EQ(tokens_and_states(config, 8 * kGib), std::pair(131072 - 2048, 1));
  EXPECT_EQ(tokens_and_states(config, 40 * kGib, {64 << 10, 0}), std::pair(655360, 0));
  config.kv_cache_tokens = 262144;
  EXPECT_EQ(tokens_and_states(config, 40 * kGib), std::pair(262144, 192));
  config.kv_cache_tokens = 0;
  config.recurrent_states = 8;
  EXPECT_EQ(tokens_and_states(config, 40 * kGib), std::pair(39 * 16384, 8));
}

TEST(CacheSizes, EachPoolGetsWhatTheOtherCannotUse) {
  EngineConfig config{.max_model_len = 262144, .max_num_seqs = 8};
  EXPECT_EQ(tokens_and_states(config, 40 * kGib), std::pair(39 * 16384, 8));
  config = {.max_model_len = 1008, .max_num_seqs = 256, .enable_prefix_caching = true};
  EXPECT_EQ(tokens_and_states(config, 60 * kGib), std::pair(256 * 1024, 44 * 8));
  EXPECT_EQ(tokens_and_states(config, SIZE_MAX), std::pair(256 * 1024, 2 * 256 + 32));
}

TEST(CacheSizes, ThePoolsFitAndHoldALongestSequenceWheneverTheyCan) {
  std::mt19937_64 random(1);
  for (int trial = 0; trial < 10000; ++trial) {
    const EngineConfig config{.max_model_len = 2 + static_cast<int>(random() % 300000),
                              .max_num_seqs = 1 + static_cast<int>(random() % 300),
                              .enable_prefix_caching = random() % 2 == 0};
    const CacheCosts costs{1 + random() % 200000, random() % 2 * (random() % (200 << 20))};
    const size_t bytes = costs.state_bytes + random() % (60 * kGib);
    const auto [tokens, states] = tokens_and_states(config, bytes, costs);
    ASSERT_LE(tokens * costs.kv_bytes_per_token + states * costs.state_bytes, bytes);
    ASSERT_EQ(states > 0, costs.state_bytes > 0);
    const size_t least =
        round_up(config.max_model_len, kPageTokens) * costs.kv_bytes_per_token + costs.state_bytes;
    ASSERT_EQ(tokens >= config.max_model_len, bytes >= least);
  }
}

TEST(CacheSizes, SlidingPagesGetWhatSequencesOfAUsualLengthNeed) {
  EngineConfig config{.max_model_len = 32768,
                      .max_num_seqs = 256,
                      .max_num_batched_tokens = 2048,
                      .enable_prefix_caching = true};
  const auto sliding_share = [&](const CacheCosts& costs) {
    const CacheSizes sizes = share_cache_memory(config, costs, 32 * kGib);
    return 1.0 * sizes.sliding_pages * kPageTokens * costs.sliding_bytes_per_token / (32 * kGib);
  };
  const CacheCosts mostly_sliding{80 << 10, 0, 800 << 10, 1024};
  EXPECT_NEAR(sliding_share(mostly_sliding), 0.74, 0.01);
  EXPECT_NEAR(sliding_share({24 << 10, 0, 24 << 10, 128}), 0.05, 0.01) << "a short window";
  EXPECT_NEAR(sliding_share({0, 0, 128 << 10, 4096}), 1, 0.001) << "no full layer";
  config.max_model_len = 262144;
  EXPECT_NEAR(sliding_share(mostly_sliding), 12.0 / 32, 0.001) << "what one long sequence leaves";
  config.kv_cache_tokens = 24 * kGib / (80 << 10);
  EXPECT_NEAR(sliding_share(mostly_sliding), 8.0 / 32, 0.001);
  config.sliding_cache_tokens = 4096;
  EXPECT_EQ(share_cache_memory(config, mostly_sliding, 0).sliding_pages, 256);
}

TEST(CacheSizes, BothKindsOfPageFitAndHoldALongestSequenceWheneverTheyCan) {
  std::mt19937_64 random(1);
  const auto up_to = [&](int most) { return 1 + static_cast<int>(random() % most); };
  for (int trial = 0; trial < 10000; ++trial) {
    const EngineConfig config{.max_model_len = 1 + up_to(trial % 2 == 0 ? 300000 : 3000),
                              .max_num_seqs = up_to(300),
                              .max_num_batched_tokens = up_to(8192),
                              .enable_prefix_caching = up_to(2) == 1};
    const CacheCosts costs{random() % 2 * (random() % 200000), 0, 1 + random() % 900000,
                           up_to(5000)};
    const auto bytes_of = [&](int kv_pages, int sliding_pages) {
      return kPageTokens *
             (kv_pages * costs.kv_bytes_per_token + sliding_pages * costs.sliding_bytes_per_token);
    };
    const size_t bytes = random() % (40 * kGib);
    const CacheSizes sizes = share_cache_memory(config, costs, bytes);
    const int longest = ceil_div(config.max_model_len, kPageTokens);
    const int window_pages = most_sliding_pages(config, costs.window);
    const bool can_fit = bytes >= bytes_of(longest, window_pages);
    ASSERT_GE(sizes.sliding_pages, window_pages);
    ASSERT_EQ(sizes.kv_pages >= longest, can_fit) << trial;
    ASSERT_TRUE(!can_fit || bytes_of(sizes.kv_pages, sizes.sliding_pages) <= bytes) << trial;
  }
}

}  // namespace
}  // namespace outrider
