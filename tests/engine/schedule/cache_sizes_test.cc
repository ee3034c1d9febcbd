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

}  // namespace
}  // namespace outrider
