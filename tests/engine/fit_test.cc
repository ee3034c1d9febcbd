// What the limits become on cards of several sizes. The shapes are those of published models.

#include <gmock/gmock.h>

#include "core/cpu/device.h"
#include "engine/resolve.h"
#include "engine/schedule/scheduler.h"
#include "tests/engine/support/random_models.h"
#include "tests/engine/support/rig.h"
#include "tests/support/errors.h"

namespace outrider {
namespace {

EngineOptions on_card(int gigabytes, const std::string& shape, const std::string& head = "") {
  const std::string shapes = OUTRIDER_SOURCE_DIR "/bench/shapes/";
  EngineOptions options{.model_folder = shapes + shape,
                        .load_format = LoadFormat::kRandom,
                        .enable_prefix_caching = true,
                        .gpu_memory_gb = gigabytes};
  if (head == "mtp") {
    options.speculation = {.method = DraftMethod::kMtp, .max_drafts = 3};
  } else if (!head.empty()) {
    options.speculation = {
        .method = DraftMethod::kDraftModel, .model_folder = shapes + head, .detects_method = true};
  }
  return options;
}

Resolution fitted(const EngineOptions& options) {
  Resolution resolution = resolve(options, GpuPolicy::kAssumed);
  const MemoryEstimate& memory = resolution.memory;
  const size_t tokens = size_t{kPageTokens} * resolution.pools.kv_pages;
  EXPECT_GE(tokens, resolution.config.max_model_len);
  EXPECT_LE(
      memory.weight_bytes + memory.workspace_bytes + tokens * memory.kv_bytes_per_token +
          resolution.pools.states * memory.state_bytes +
          size_t{kPageTokens} * resolution.pools.sliding_pages * memory.sliding_bytes_per_token,
      0.9e9 * options.gpu_memory_gb.value_or(0) - kGpuReserveBytes);
  return resolution;
}

// With a spare page each, as the scheduler wants.
bool runs_at_once(const Resolution& resolution, int sequences, int tokens) {
  return sequences <= std::min(resolution.config.max_num_seqs, resolution.pools.states) &&
         tokens <= resolution.config.max_model_len &&
         sequences * (ceil_div(tokens, kPageTokens) + 1) <= resolution.pools.kv_pages;
}

bool says_lowered(const Resolution& resolution, const std::string& key) {
  return std::ranges::any_of(resolution.notes, [&](const std::string& note) {
    return note.starts_with("lowered") && note.find(key + " from ") != std::string::npos;
  });
}

TEST(Fit, TheHybrid27bStartsWithDefaultSettingsOn80And48Gigabytes) {
  for (const char* head : {"", "mtp"}) {
    const Resolution large = fitted(on_card(80, "qwen3.5-27b-fp8", head));
    EXPECT_TRUE(runs_at_once(large, 64, 1300));
    EXPECT_TRUE(runs_at_once(large, 4, 17000));
    EXPECT_GT(large.pools.states, large.config.max_num_seqs) << "a full server keeps snapshots";
    EXPECT_TRUE(says_lowered(large, "max_num_seqs"));
    EXPECT_EQ(large.config.max_num_batched_tokens, 2048);

    const Resolution small = fitted(on_card(48, "qwen3.5-27b-fp8", head));
    EXPECT_TRUE(runs_at_once(small, 16, 1300));
    EXPECT_TRUE(runs_at_once(small, 1, 32768));
    EXPECT_TRUE(says_lowered(small, "max_model_len"));
  }
}

// The LM head and embedding keep 16 bits. So does all of gpt-oss but its experts.
TEST(Fit, FourBitWeightsTakeLittleMoreThanFourBits) {
  const std::pair<const char*, double> shapes[] = {
      {"llama-3.1-8b-int4", 5.755e9}, {"llama-3.1-8b-nvfp4", 6.033e9}, {"gpt-oss-20b", 14.01e9}};
  for (const auto& [shape, bytes] : shapes) {
    EXPECT_NEAR(fitted(on_card(24, shape)).memory.weight_bytes, bytes, bytes / 200) << shape;
  }
}

TEST(Fit, Fp8KvTakesHalfTheBytes) {
  EngineOptions options = on_card(80, "gemma-4-31b-fp8");
  const MemoryEstimate wide = fitted(options).memory;
  options.kv_cache_dtype = KvCacheType::kFp8;
  const MemoryEstimate narrow = fitted(options).memory;
  EXPECT_EQ(2 * narrow.kv_bytes_per_token, wide.kv_bytes_per_token);
  EXPECT_EQ(2 * narrow.sliding_bytes_per_token, wide.sliding_bytes_per_token);
}

TEST(Fit, AContextThatShrinksToLittleIsWarnedOf) {
  const Resolution resolution = fitted(on_card(24, "gemma-4-31b-int4", "gemma-4-31b-assistant"));
  EXPECT_THAT(resolution.warnings, testing::Contains(testing::HasSubstr("tokens of context fit")));
}

TEST(Fit, AHeadInFp8TakesLessMemory) {
  EngineOptions options = on_card(80, "llama-3.1-8b", "llama-3.1-8b-eagle3");
  const auto wide_bytes = static_cast<double>(fitted(options).memory.weight_bytes);
  options.speculation.quantization = DraftQuantization::kFp8;
  // A byte for each weight of its layer and its input projection. Its LM head is in FP8 too.
  EXPECT_NEAR(wide_bytes - static_cast<double>(fitted(options).memory.weight_bytes), 0.425e9,
              0.01e9);
}

int whole_windows(const Resolution& resolution) {
  return resolution.pools.sliding_pages * kPageTokens / (resolution.pools.window + 100);
}

TEST(Fit, Gemma31bStartsWithDefaultSettingsOn80And32Gigabytes) {
  for (const char* head : {"", "gemma-4-31b-assistant"}) {
    const Resolution large = fitted(on_card(80, "gemma-4-31b-fp8", head));
    EXPECT_GE(large.config.max_model_len, 131072);
    EXPECT_GE(whole_windows(large), 16);
    EXPECT_EQ(large.config.max_num_batched_tokens, 2048);

    const Resolution small = fitted(on_card(32, "gemma-4-31b-int4", head));
    EXPECT_GE(small.config.max_model_len, 24576);
    EXPECT_GE(whole_windows(small), 2);
    EXPECT_TRUE(says_lowered(small, "max_num_batched_tokens"));
    EXPECT_LE(small.config.max_num_seqs * 128, small.pools.sliding_pages * kPageTokens);
    EXPECT_THAT(small.warnings, testing::IsEmpty());
  }
  for (int gigabytes = 24; gigabytes < 200; gigabytes += 25) {
    const Resolution resolution = fitted(on_card(gigabytes, "gemma-4-31b-int4"));
    EXPECT_GE(resolution.pools.sliding_pages, most_sliding_pages(resolution.config, 1024));
  }
}

// The real sizes and the real scheduler, two steps ahead of a device that accepts every draft.
TEST(Fit, AGemma31bSequenceOf100000TokensHoldsLittleMoreThanItsFullLayersKv) {
  constexpr int kTokens = 100000;
  const Resolution resolution = fitted(on_card(80, "gemma-4-31b-fp8", "gemma-4-31b-assistant"));
  const MemoryEstimate& memory = resolution.memory;
  ASSERT_EQ(memory.kv_bytes_per_token, 10 * 4 * 512 * 2 * 2);
  ASSERT_EQ(memory.sliding_bytes_per_token, 50 * 16 * 256 * 2 * 2);

  Scheduler scheduler(resolution.config, resolution.pools);
  scheduler.add({.prompt = make_prompt(0, kTokens - 1000), .max_tokens = 1000});
  std::deque<StepResult> in_flight;
  double most_in_prefill = 0;  // over the full layers' KV
  double most_in_decoding = 0;
  while (scheduler.load().running + scheduler.load().waiting > 0) {
    while (const auto plan = scheduler.plan()) {
      const EngineLoad load = scheduler.load();
      const size_t bytes = load.kv_tokens_in_use * memory.kv_bytes_per_token +
                           load.sliding_tokens_in_use * memory.sliding_bytes_per_token;
      double& most = plan->prefills.empty() ? most_in_decoding : most_in_prefill;
      most = std::max(most, 1.0 * bytes / (kTokens * memory.kv_bytes_per_token));
      StepResult& result = in_flight.emplace_back(StepResult{plan->number});
      for (const Decode& decode : plan->decodes) {
        const int drafts = decode.max_drafts;
        result.decodes.push_back({drafts, drafts, std::vector<TokenId>(drafts + 1, 7)});
      }
    }
    scheduler.retire(in_flight.at(0));
    in_flight.pop_front();
  }
  EXPECT_NEAR(most_in_decoding, 1.11, 0.01) << "it would be 11 if nothing were freed";
  EXPECT_NEAR(most_in_prefill, 1.31, 0.01);
}

TEST(Fit, NothingShrinksOnACardWithRoom) {
  const Resolution resolution = fitted(on_card(80, "qwen3-8b", "qwen3-8b-dflash"));
  EXPECT_EQ(resolution.config.max_model_len, 40960);
  EXPECT_EQ(resolution.config.max_num_seqs, 256);
  EXPECT_GE(resolution.config.max_num_batched_tokens, 2048);
  EXPECT_THAT(resolution.notes, testing::Not(testing::Contains(testing::HasSubstr("lowered"))));
}

TEST(Fit, StepsGrowOnlyOnALargeCardWhoseKvPoolHardlyNotices) {
  const auto step_tokens = [](const EngineOptions& options) {
    return fitted(options).config.max_num_batched_tokens;
  };
  EngineOptions options = on_card(80, "llama-3.1-8b", "llama-3.1-8b-eagle3");
  const Resolution large = fitted(options);
  EXPECT_EQ(large.config.max_num_batched_tokens, 8192);
  EXPECT_FALSE(says_lowered(large, "max_num_batched_tokens"));

  options.max_num_batched_tokens = 2048;
  const Resolution given = fitted(options);
  EXPECT_EQ(given.config.max_num_batched_tokens, 2048);
  EXPECT_LT(large.pools.kv_pages, given.pools.kv_pages);
  EXPECT_LT(large.memory.workspace_bytes, 2.4 * (1 << 30)) << "logits and the head share its room";
  EXPECT_GE(large.pools.kv_pages, 0.96 * given.pools.kv_pages);

  options.max_num_batched_tokens.reset();
  options.kv_cache_tokens = int64_t{given.pools.kv_pages} * kPageTokens;
  EXPECT_EQ(step_tokens(options), 2048) << "a pool that fitted before still does";
  EXPECT_EQ(step_tokens(on_card(64, "llama-3.1-8b")), 2048);
  EXPECT_EQ(step_tokens(on_card(80, "llama-3.1-8b-int4")), 2048);
  options = on_card(80, "llama-3.1-8b");
  options.quantization = Quantization::kFp8;
  EXPECT_EQ(step_tokens(options), 2048);
  options = on_card(80, "llama-3.1-8b", "llama-3.1-8b-eagle3");
  options.speculation.quantization = DraftQuantization::kFp8;
  EXPECT_EQ(step_tokens(options), 8192) << "only the target's weights count";

  const auto step_tokens_of = [&](const RandomModels& models) {
    return step_tokens({.model_folder = models.plain().model_folder,
                        .load_format = LoadFormat::kRandom,
                        .gpu_memory_gb = 80});
  };
  EXPECT_EQ(step_tokens_of(RandomModels(4096)), 8192);
  EXPECT_EQ(step_tokens_of(RandomModels::hybrid(128, 4096)), 2048);
  EXPECT_EQ(step_tokens_of(RandomModels(4096, RandomModels::kGptOss)), 2048);
}

TEST(Fit, TheWorkspaceShrinksOnASmallCardAndLimitsThatAreSetStay) {
  EngineOptions options = on_card(24, "qwen3-8b", "qwen3-8b-dflash");
  const Resolution unset = fitted(options);
  EXPECT_TRUE(says_lowered(unset, "max_num_seqs"));
  EXPECT_TRUE(says_lowered(unset, "max_model_len"));
  EXPECT_GE(unset.config.max_num_seqs, 8);
  EXPECT_GE(unset.config.max_model_len, 4096);
  EXPECT_EQ(unset.config.max_draft_len, unset.config.max_model_len);

  options.max_num_seqs = 40;
  options.max_num_batched_tokens = 1500;
  const Resolution wide = fitted(options);
  EXPECT_EQ(wide.config.max_num_seqs, 40);
  EXPECT_EQ(wide.config.max_num_batched_tokens, 1500);
  EXPECT_LT(wide.config.max_model_len, unset.config.max_model_len);

  options = on_card(48, "qwen3.5-27b-fp8");
  options.max_model_len = 131072;
  const Resolution lengthy = fitted(options);
  EXPECT_EQ(lengthy.config.max_model_len, 131072);
  EXPECT_GT(lengthy.pools.states, lengthy.config.max_num_seqs);
  options.max_num_seqs = 256;
  EXPECT_THAT(fitted(options).warnings, testing::Contains(testing::HasSubstr("can run at once")));
}

TEST(Fit, RanksHoldWholeEmbeddingsOnlyWhereThePoolsHardlyNotice) {
  const auto replicates = [](int gigabytes, int ranks) {
    EngineOptions options = on_card(gigabytes, "llama-3.1-8b", "llama-3.1-8b-eagle3");
    options.tensor_parallel_size = ranks;
    return fitted(options).config.replicates_embeddings;
  };
  for (const int ranks : {2, 4, 8}) EXPECT_TRUE(replicates(80, ranks)) << ranks;
  EXPECT_FALSE(replicates(80, 1));
  EXPECT_FALSE(replicates(16, 2));
}

TEST(Fit, EveryCardThatHoldsTheWeightsAndALittleMoreStarts) {
  for (int gigabytes = 38; gigabytes < 200; gigabytes += 7) {
    SCOPED_TRACE(gigabytes);
    const Resolution resolution = fitted(on_card(gigabytes, "qwen3.5-27b-fp8", "mtp"));
    EXPECT_GE(resolution.pools.states, resolution.config.max_num_seqs);
  }
}

TEST(Fit, WhatCannotFitIsRefusedWithItsRemedy) {
  EngineOptions options = on_card(24, "qwen3.5-27b-fp8");
  const auto refusal = [&] { return error_of([&] { resolve(options, GpuPolicy::kAssumed); }); };
  EXPECT_THAT(refusal(), testing::HasSubstr("tensor_parallel_size, or take smaller weights"));
  options.tensor_parallel_size = 2;
  EXPECT_EQ(refusal(), "(no error)");
  options.max_model_len = 262144;
  EXPECT_THAT(refusal(), testing::HasSubstr("lower or unset max_model_len"));
  options.device = DeviceKind::kCpu;
  EXPECT_THAT(refusal(), testing::HasSubstr("gpu_memory_gb is set, but device is cpu"));
}

// The limits are large beside these tiny models, so that the buffers which grow with them decide.
TEST(Fit, TheEstimateIsNearWhatARankAllocates) {
  const auto models = RandomModels::hybrid(16);
  for (const char* method : {"none", "ngram", "draft_model", "mtp", "eagle3", "dflash", "dspark"}) {
    EngineOptions options = models.with(method);
    options.device = DeviceKind::kCpu;
    options.max_num_seqs = 256;
    options.max_num_batched_tokens = 2048;
    const Resolution resolution = resolve(options, GpuPolicy::kMustExist);
    CpuDevice device(1);
    const auto communicator = make_communicator(device);
    const Worker worker(device, *communicator, resolution.config);
    const size_t estimate = resolution.memory.weight_bytes + resolution.memory.workspace_bytes;
    EXPECT_NEAR(1.0 * estimate / device.allocated_bytes(), 1, 0.1) << method;
  }
}

}  // namespace
}  // namespace outrider
