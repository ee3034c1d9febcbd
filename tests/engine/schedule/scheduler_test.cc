#include "engine/schedule/scheduler.h"

#include <gmock/gmock.h>

#include "tests/engine/schedule/paper_engine.h"
#include "tests/support/errors.h"

namespace outrider {
namespace {

using testing::HasSubstr;
using namespace std::chrono_literals;

EngineConfig small_config() { return paper_config(DraftMethod::kDraftModel); }

// Runs all that the scheduler has, a step at a time.
struct Drained {
  Drained(Scheduler& scheduler, PaperDevice& device) {
    while (const auto plan = scheduler.plan()) {
      prefilled += count_rows(plan->prefills);
      drafter_prefilled += count_rows(plan->drafter_prefills);
      peak_kv_tokens = std::max(peak_kv_tokens, scheduler.load().kv_tokens_in_use);
      for (const auto& [handle, output] : scheduler.retire(device.run(*plan))) {
        cached_tokens[handle].push_back(output.cached_tokens);
      }
    }
  }

  int prefilled = 0;
  int drafter_prefilled = 0;
  int64_t peak_kv_tokens = 0;
  std::map<RequestHandle, std::vector<int>> cached_tokens;  // of each output
};

TEST(Scheduler, APlanStaysSmallHoweverMuchItsAdmissionsCarry) {
  EngineConfig config = small_config();
  config.max_model_len = 1 << 23;
  config.speculation.lookup = true;
  Scheduler scheduler(config, {config.max_model_len / kPageTokens});
  for (int request = 0; request < 3; ++request) {
    scheduler.add({.prompt = {1}, .prediction = std::vector<TokenId>(config.max_model_len, 1)});
  }
  EXPECT_EQ(scheduler.plan().value_or(StepPlan{}).admissions.size(), 2);
  EXPECT_EQ(scheduler.plan().value_or(StepPlan{}).admissions.size(), 1);
}

// The target's rows in each step that leaves a prompt for later.
std::vector<int> rows_of_full_steps(DraftMethod method, bool is_adaptive) {
  constexpr int kRequests = 120;
  EngineConfig config = paper_config(method);
  config.max_model_len = config.max_draft_len = 1024;
  config.max_num_seqs = kRequests;
  config.max_num_batched_tokens = 512;
  config.speculation.adaptive = is_adaptive;
  const CacheSizes sizes{kRequests * config.max_model_len / kPageTokens};
  const StepCosts costs{.verify = {{1, 1}, {128, 1.1}, {1024, 4}},
                        .draft_one = {{1, 0.01}, {128, 0.02}},
                        .draft_all = {{1, 0.04}, {128, 0.08}}};
  Scheduler scheduler(config, sizes, costs);
  PaperDevice device(config, sizes, 1);
  for (int i = 0; i < kRequests; ++i) scheduler.add({.prompt = text_of(i, 100), .max_tokens = 300});
  std::vector<int> rows;
  for (auto plan = scheduler.plan(); plan && scheduler.load().waiting > 0;
       plan = scheduler.plan()) {
    DraftChoice choice{.rows = plan->verify_rows};
    for (const Decode& decode : plan->decodes)
      choice.depth = std::max(choice.depth, decode.max_drafts);
    rows.push_back(count_rows(plan->prefills) +
                   choice.rows_for(static_cast<int>(plan->decodes.size())));
    scheduler.retire(device.run(*plan));
  }
  return rows;
}

// A prompt whose end just fills the step can add its own few rows.
TEST(Scheduler, PromptsAndDecodingMakeARoundNumberOfRows) {
  for (const auto& [method, is_adaptive] : {std::pair{DraftMethod::kNone, false},
                                            {DraftMethod::kMtp, false},
                                            {DraftMethod::kMtp, true}}) {
    const std::vector<int> rows = rows_of_full_steps(method, is_adaptive);
    const auto is_round = [](int count) { return count >= 512 - 32 && (count + 32) % 256 <= 32; };
    EXPECT_GT(rows.size(), 20);
    EXPECT_GE(std::ranges::count_if(rows, is_round), std::ssize(rows) - 2)
        << testing::PrintToString(rows);
  }
}

constexpr int kLongPromptTokens = 20000;

// The plan of the last step, where before each step prompts of these lengths arrive.
StepPlan plan_beside_streams(int most_tokens, int streams,
                             const std::vector<std::vector<int>>& arrivals) {
  EngineConfig config = paper_config(DraftMethod::kNone);
  config.max_model_len = config.max_draft_len = kLongPromptTokens + 1;
  config.max_num_seqs = 8;
  config.max_num_batched_tokens = most_tokens;
  const CacheSizes sizes{config.max_num_seqs * (kLongPromptTokens / kPageTokens + 4)};
  Scheduler scheduler(config, sizes);
  PaperDevice device(config, sizes, 1);
  int texts = 0;
  while (texts < streams) scheduler.add({.prompt = text_of(texts++, 10), .max_tokens = 100});
  std::optional<StepPlan> plan = scheduler.plan();
  for (const std::vector<int>& lengths : arrivals) {
    if (plan) scheduler.retire(device.run(*plan));
    for (const int length : lengths)
      scheduler.add({.prompt = text_of(texts++, length), .max_tokens = 1});
    plan = scheduler.plan();
  }
  return plan.value_or(StepPlan{});
}

int rows_of_step(int most_tokens, int streams, int prompts) {
  const StepPlan plan =
      plan_beside_streams(most_tokens, streams, {std::vector(prompts, kLongPromptTokens)});
  EXPECT_EQ(plan.decodes.size(), streams);
  return count_rows(plan.prefills) + streams;
}

TEST(Scheduler, BesideStreamsAStepGrowsWithThePromptsThatWait) {
  EXPECT_EQ(rows_of_step(8192, 0, 1), 8192);
  EXPECT_EQ(rows_of_step(8192, 3, 1), 2048);
  EXPECT_EQ(rows_of_step(8192, 3, 2), 4096);
  EXPECT_EQ(rows_of_step(8192, 3, 5), 8192);
  EXPECT_EQ(rows_of_step(16384, 3, 1), 4096);
  EXPECT_EQ(rows_of_step(2048, 3, 1), 2048);
  EXPECT_EQ(rows_of_step(1024, 3, 1), 1024);
}

TEST(Scheduler, ALongPromptKeepsHalfOfABudgetBelowTheLimit) {
  const StepPlan plan = plan_beside_streams(8192, 1, {{kLongPromptTokens}, {4000}});
  ASSERT_EQ(plan.prefills.size(), 2);
  for (const Chunk& chunk : plan.prefills) EXPECT_EQ(chunk.positions.size(), 2048);
}

TEST(Scheduler, ChoicesThatArriveTogetherShareTheirPrompt) {
  // Four times the prompt would not fit.
  Scheduler scheduler(small_config(), {14});
  PaperDevice device(small_config(), {14}, 1);
  for (uint64_t seed = 0; seed < 4; ++seed) {
    scheduler.add({std::vector<TokenId>(82, 1), {.seed = seed}, 10});
  }
  const Drained run(scheduler, device);
  EXPECT_EQ(run.prefilled, 80 + 4);
  EXPECT_EQ(run.drafter_prefilled, 80 + 4);
  EXPECT_EQ(run.peak_kv_tokens, 80 + 4 * kPageTokens);
  EXPECT_THAT(run.cached_tokens.at(1), testing::Each(0));
  EXPECT_THAT(run.cached_tokens.at(4), testing::Each(80));
  EXPECT_EQ(scheduler.load().prefix_queried_tokens, 4 * 82);
  EXPECT_EQ(scheduler.load().prefix_hit_tokens, 3 * 80);
  EXPECT_EQ(scheduler.load().kv_tokens_in_use, 0);
}

TEST(Scheduler, APreemptedRequestResumesFromTheCacheAndCountsNoHit) {
  const auto prefilled = [](bool caching) {
    EngineConfig config = paper_config(DraftMethod::kNone);
    config.enable_prefix_caching = caching;
    Scheduler scheduler(config, {9});
    PaperDevice device(config, {9}, 1);
    scheduler.add({std::vector<TokenId>(40, 1), {}, 35});
    const RequestHandle younger = scheduler.add({std::vector<TokenId>(60, 2), {}, 35});
    const Drained run(scheduler, device);
    EXPECT_EQ(scheduler.load().preemptions, 1);
    EXPECT_THAT(run.cached_tokens.at(younger), testing::Each(0));
    EXPECT_EQ(scheduler.load().prefix_queried_tokens, caching ? 100 : 0);
    EXPECT_EQ(scheduler.load().prefix_hit_tokens, 0);
    return run.prefilled;
  };
  EXPECT_EQ(prefilled(false) - prefilled(true), 4 * kPageTokens);
}

TEST(Scheduler, ADraftModelFillsInCachedPagesOnce) {
  Scheduler scheduler(small_config(), {20});
  PaperDevice device(small_config(), {20}, 1);
  const auto drafter_rows = [&](int max_drafts) {
    scheduler.add({std::vector<TokenId>(82, 1), {}, 10, max_drafts});
    return Drained(scheduler, device).drafter_prefilled;
  };
  EXPECT_EQ(drafter_rows(0), 0);
  EXPECT_EQ(drafter_rows(4), 81);
  EXPECT_EQ(drafter_rows(4), 1);
  EXPECT_EQ(scheduler.load().prefix_hit_tokens, 2 * 80);
}

TEST(Scheduler, OnlyRequestsWithOneSaltSharePages) {
  Scheduler scheduler(small_config(), {40});
  PaperDevice device(small_config(), {40}, 1);
  std::vector<int> cached;
  for (const char* salt : {"a", "", "b", "a", ""}) {
    const RequestHandle handle =
        scheduler.add({.prompt = std::vector<TokenId>(82, 1), .max_tokens = 1, .cache_salt = salt});
    cached.push_back(Drained(scheduler, device).cached_tokens.at(handle).at(0));
  }
  EXPECT_THAT(cached, testing::ElementsAre(0, 0, 0, 80, 80));
  EXPECT_THAT(
      error_of([&] { scheduler.add({.prompt = {1}, .cache_salt = std::string(1025, 'a')}); }),
      HasSubstr("cache_salt"));
}

TEST(Scheduler, TellsWhenARequestFirstStartedEvenAfterAPreemption) {
  using Time = std::chrono::steady_clock::time_point;
  EngineConfig config = small_config();
  config.max_num_seqs = 1;
  Scheduler scheduler(config, {10});
  PaperDevice device(config, {10}, 1);
  scheduler.add({.prompt = {1}, .max_tokens = 20});
  std::map<RequestHandle, std::set<Time>> starts;
  for (Time now(1s); const auto plan = scheduler.plan(now); now += 1s) {
    if (now == Time(1s)) scheduler.add({.prompt = {2}, .max_tokens = 2, .priority = -1});
    for (const auto& [handle, output] : scheduler.retire(device.run(*plan))) {
      starts[handle].insert(output.first_started);
    }
  }
  EXPECT_EQ(scheduler.load().preemptions, 1);
  EXPECT_THAT(starts[1], testing::ElementsAre(Time(1s)));
  EXPECT_THAT(starts[2], testing::ElementsAre(Time(2s)));
}

TEST(Scheduler, ReportsTheLatestDraftLength) {
  Scheduler scheduler(small_config(), {10});
  PaperDevice device(small_config(), {10}, 1);
  for (const int most : {3, 0, 2}) {
    scheduler.add({{1}, {}, 1, most});
    scheduler.add({{2}, {}, 1, 0});
    const Drained run(scheduler, device);
    EXPECT_EQ(scheduler.load().draft_length, most);
  }
}

TEST(Scheduler, ACancelledRequestIsFreedWithinTwoSteps) {
  // While queued, in prefill, and while decoding.
  for (const int steps_before : {0, 1, 6}) {
    Scheduler scheduler(small_config(), {10});
    PaperDevice device(small_config(), {10}, 1);
    std::deque<StepResult> in_flight;
    const RequestHandle handle = scheduler.add({.prompt = std::vector<TokenId>(60, 1)});
    for (int step = 0; step < steps_before; ++step) {
      while (const auto plan = scheduler.plan()) in_flight.push_back(device.run(*plan));
      if (step + 1 == steps_before) break;
      scheduler.retire(in_flight.front());
      in_flight.pop_front();
    }
    scheduler.cancel(handle);
    EXPECT_LE(in_flight.size(), 2);
    for (const StepResult& result : in_flight) {
      EXPECT_GT(scheduler.load().kv_tokens_in_use, 0) << "freed under a step in flight";
      EXPECT_TRUE(scheduler.retire(result).empty());
      EXPECT_FALSE(scheduler.plan().has_value());
    }
    const EngineLoad load = scheduler.load();
    EXPECT_EQ(load.running + load.waiting + load.kv_tokens_in_use, 0);
  }
}

TEST(Scheduler, RefusesABadRequestByField) {
  Scheduler scheduler(small_config(), {10});
  const auto refusal = [&](const Request& request) {
    return error_of([&] { scheduler.add(request); });
  };
  EXPECT_THAT(refusal({}), HasSubstr("prompt: it has no tokens"));
  EXPECT_THAT(refusal({.prompt = {1, kPaperVocab}}), HasSubstr("token id 50"));
  EXPECT_THAT(refusal({.prompt = {-1}}), HasSubstr("token id -1"));
  EXPECT_THAT(refusal({.prompt = std::vector<TokenId>(128)}), HasSubstr("max_model_len"));
  EXPECT_THAT(refusal({.prompt = {1}, .max_tokens = 0}), HasSubstr("max_tokens"));
  EXPECT_THAT(refusal({.prompt = {1}, .prompt_logprobs = 21}), HasSubstr("prompt_logprobs"));
  EXPECT_THAT(refusal({.prompt = {1}, .prompt_logprobs = -1}), HasSubstr("prompt_logprobs"));
  EXPECT_THAT(refusal({.prompt = std::vector<TokenId>(129), .max_tokens = 0, .prompt_logprobs = 0}),
              HasSubstr("129 tokens are more than max_model_len"));
  EXPECT_THAT(refusal({.prompt = {1}, .max_draft_tokens = -1}), HasSubstr("max_draft_tokens"));
  EXPECT_THAT(refusal({.prompt = {1}, .sampling = {.top_p = 2}}), HasSubstr("top_p"));
  EXPECT_EQ(scheduler.load().waiting, 0);
}

Request with_grammar(SamplingParams sampling = {.stop_token_ids = {kPaperVocab - 1}}) {
  return {.prompt = {1},
          .sampling = std::move(sampling),
          .max_draft_tokens = 0,
          .grammar = std::make_shared<Grammar>(Grammar{.id = 7})};
}

TEST(Scheduler, RefusesWhatCouldKeepAGrammarFromEnding) {
  Scheduler scheduler(small_config(), {10});
  EXPECT_THAT(error_of([&] { scheduler.add(with_grammar({})); }), HasSubstr("ignore_eos"));
  EXPECT_THAT(
      error_of([&] { scheduler.add(with_grammar({.min_tokens = 1, .stop_token_ids = {0}})); }),
      HasSubstr("min_tokens"));
}

TEST(Scheduler, AHeldRequestHoldsUpNoOther) {
  Scheduler scheduler(small_config(), {10});
  const RequestHandle held = scheduler.add(with_grammar(), /*held=*/true);
  scheduler.add({.prompt = {2}});
  EXPECT_EQ(scheduler.plan().value_or(StepPlan{}).admissions.at(0).grammar, kNoGrammar);
  EXPECT_EQ(scheduler.load().waiting, 1);
  scheduler.resume(held);
  EXPECT_EQ(scheduler.plan().value_or(StepPlan{}).admissions.at(0).grammar, 7);
}

TEST(Scheduler, AGrammarThatStaysSlowEndsOnlyItsOwnRequest) {
  Scheduler scheduler(small_config(), {20});
  const RequestHandle slow = scheduler.add(with_grammar());
  scheduler.add(with_grammar());
  std::map<RequestHandle, std::string> errors;
  for (uint64_t step = 1; step <= 100; ++step) {
    StepResult result{step};
    const StepPlan plan = scheduler.plan().value_or(StepPlan{});
    for (const Decode& decode : plan.decodes) {
      const float fair_seconds = step == 3 ? 1.5F : 0.004F;
      result.decodes.push_back(
          {.tokens = {2},
           .masking = {.masks = 1, .seconds = decode.slot == 0 ? 0.03F : fair_seconds}});
    }
    for (const auto& [handle, output] : scheduler.retire(result)) {
      if (output.error) errors[handle] = output.error->what();
    }
  }
  EXPECT_THAT(errors, testing::ElementsAre(testing::Pair(slow, HasSubstr("grammar is too slow"))));
}

TEST(Scheduler, ManyChoicesOfASlowGrammarLoseTheirDraftsAndEndWithinAFewSteps) {
  EngineConfig config = paper_config(DraftMethod::kNgram);
  config.max_num_seqs = 256;
  Scheduler scheduler(config, {1024});
  Request request = with_grammar();
  request.max_draft_tokens = 1;
  for (int choice = 0; choice < config.max_num_seqs; ++choice) scheduler.add(request);
  std::vector<int> depths;
  while (const auto plan = scheduler.plan()) {
    depths.push_back(plan->decodes.at(0).max_drafts);
    const DecodeResult slow{.tokens = {2}, .masking = {.masks = 1, .seconds = 0.024F}};
    scheduler.retire({plan->number, {plan->decodes.size(), slow}});
  }
  EXPECT_THAT(depths, testing::ElementsAre(1, 0, 0, 0));
}

TEST(Scheduler, AFullQueueRefusesAtOnce) {
  EngineConfig config = small_config();
  config.max_num_queued_reqs = 2;
  Scheduler scheduler(config, {10});
  for (int i = 0; i < config.max_num_seqs + 2; ++i) scheduler.add({.prompt = {1}});
  EXPECT_THAT(error_of([&] { scheduler.add({.prompt = {1}}); }), HasSubstr("queue is full"));
}

}  // namespace
}  // namespace outrider
