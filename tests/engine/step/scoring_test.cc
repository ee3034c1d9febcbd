#include <gmock/gmock.h>

#include <cmath>
#include <cstdlib>

#include "tests/engine/support/random_models.h"
#include "tests/engine/support/scoring_check.h"
#include "tests/engine/support/tiny_model.h"
#include "tests/support/backends.h"
#include "tests/support/ranks.h"

namespace outrider {
namespace {

class Scoring : public BackendTest {
 protected:
  Outcome run(const EngineOptions& options, const std::vector<Request>& requests,
              const Traffic& traffic = {}) {
    return Rig(device(), *make_communicator(device()), options).run(requests, traffic);
  }
};

TEST_P(Scoring, GivesAReplyItsOwnLogprobs) {
  const TinyModel model;
  EngineOptions options = tiny_options(model.save());
  for (const DType dtype : {DType::kBFloat16, DType::kFloat16}) {
    options.dtype = dtype;
    check_scoring(device(), *make_communicator(device()), options);
  }
}

TEST_P(Scoring, GivesAReplyItsOwnLogprobsUnderEveryDrafter) {
  const RandomModels models;
  for (const char* method : RandomModels::kMethods) {
    SCOPED_TRACE(method);
    check_scoring(device(), *make_communicator(device()), models.with(method));
  }
}

TEST_P(Scoring, GivesAReplyItsOwnLogprobsOnSeveralRanks) {
  const TinyModel model({.layers = 1});
  EngineOptions options = tiny_options(model.save());
  options.enforce_eager = GetParam() == DeviceKind::kCuda;  // ranks on threads cannot capture
  for (const int ranks : {2, 4}) {
    on_rank_threads(GetParam(), ranks, [&](Device& rank_device, Communicator& communicator) {
      check_scoring(rank_device, communicator, options);
    });
  }
}

TEST_P(Scoring, GivesAReplyItsOwnLogprobsWithRecurrentLayers) {
  const TinyModel model({.delta_dim = tiny_delta_dim(GetParam())});
  EngineOptions options = tiny_options(model.save());
  check_scoring(device(), *make_communicator(device()), options);
  const auto models = RandomModels::hybrid(tiny_delta_dim(GetParam()));
  for (const char* method : RandomModels::kMethods) {
    SCOPED_TRACE(method);
    check_scoring(device(), *make_communicator(device()), models.with(method));
  }
  options.enforce_eager = GetParam() == DeviceKind::kCuda;
  on_rank_threads(GetParam(), 2, [&](Device& rank_device, Communicator& communicator) {
    check_scoring(rank_device, communicator, options);
  });
}

TEST_P(Scoring, GivesAReplyItsOwnLogprobsInGemma) {
  const TinyModel model({.layers = 4, .experts = 3, .gemma_window = 8, .shared_kv_layers = 2});
  EngineOptions options = tiny_options(model.save());
  check_scoring(device(), *make_communicator(device()), options);
  options.enforce_eager = GetParam() == DeviceKind::kCuda;
  on_rank_threads(GetParam(), 2, [&](Device& rank_device, Communicator& communicator) {
    check_scoring(rank_device, communicator, options);
  });
}

// A folder that holds only config.json gets random weights.
TEST_P(Scoring, GivesAReplyItsOwnLogprobsInAGivenModel) {
  const char* folder = std::getenv("OUTRIDER_SCORED_MODEL");
  if (folder == nullptr) GTEST_SKIP() << "OUTRIDER_SCORED_MODEL names no model folder";
  EngineOptions options = tiny_options(folder);
  options.max_model_len = 256;
  if (std::distance(std::filesystem::directory_iterator(folder), {}) == 1) {
    options.load_format = LoadFormat::kRandom;
  }
  check_scoring(device(), *make_communicator(device()), options);
}

TEST_P(Scoring, ASlabOfOneRowGivesTheSameScores) {
  const TinyModel model({.max_positions = 96});
  EngineOptions options = tiny_options(model.save());
  const Request whole_context{.prompt = make_prompt(1, 96), .max_tokens = 0, .prompt_logprobs = 3};
  const Outcome wide = run(options, {whole_context});
  ASSERT_EQ(wide.replies[0].prompt_logprobs.size(), 95);
  options.max_num_seqs = 1;
  EXPECT_EQ(run(options, {whole_context}).replies, wide.replies);
}

TEST_P(Scoring, APromptOfOneTokenEndsWithoutScores) {
  const TinyModel model;
  const Outcome outcome =
      run(tiny_options(model.save()), {{.prompt = {5}, .max_tokens = 0, .prompt_logprobs = 1}});
  EXPECT_EQ(outcome.replies[0], Reply{.finish = FinishReason::kLength});
}

TEST_P(Scoring, TakesNothingFromThePrefixCacheButFillsIt) {
  const TinyModel model;
  const Request scored{.prompt = make_prompt(1, 50), .max_tokens = 0, .prompt_logprobs = 0};
  const Request plain{.prompt = scored.prompt, .max_tokens = 1};
  const Outcome outcome = run(tiny_options(model.save()), {scored, plain, scored},
                              {.one_at_a_time = true, .prefix_caching = true});
  EXPECT_EQ(outcome.replies[1].cached_tokens, 48);
  EXPECT_EQ(outcome.replies[2].cached_tokens, 0);
  EXPECT_EQ(outcome.replies[2], outcome.replies[0]);
}

// The older request grows into the last page while the younger is still being scored.
TEST_P(Scoring, GoesOnWhereItWasAfterAPreemption) {
  const TinyModel model;
  const EngineOptions options = tiny_options(model.save());
  const std::vector<Request> requests = {
      {.prompt = make_prompt(0, 14), .max_tokens = 40},
      {.prompt = make_prompt(1, 125), .max_tokens = 2, .prompt_logprobs = 2}};
  const Outcome alone = run(options, requests, {.one_at_a_time = true});
  for (const bool caching : {false, true}) {
    const Outcome outcome =
        run(options, requests, {.chunk_tokens = 3, .kv_pages = 11, .prefix_caching = caching});
    EXPECT_EQ(outcome.preemptions, 1);
    EXPECT_EQ(outcome.replies, alone.replies);
  }
}

TEST_P(Scoring, RanksEveryTokenOfTheVocabularyOnce) {
  TinyModel model({.layers = 1});
  for (const int twin : {3, 150, 299}) model.fill_row("lm_head.weight", twin, 0.01F);
  EngineOptions options = tiny_options(model.save());
  options.enforce_eager = true;
  std::vector<Request> requests;
  for (TokenId token = 0; token < TinyShape().vocab_size; ++token) {
    requests.push_back({.prompt = {9, token}, .max_tokens = 0, .prompt_logprobs = 0});
  }
  for (const int ranks : {1, 4}) {
    on_rank_threads(GetParam(), ranks, [&](Device& rank_device, Communicator& communicator) {
      std::vector<PromptLogprobs> scores;
      for (const Reply& reply : Rig(rank_device, communicator, options).run(requests).replies) {
        scores.push_back(reply.prompt_logprobs.at(0));
      }
      std::ranges::stable_sort(scores, std::greater(),
                               [](const PromptLogprobs& score) { return score.chosen.logprob; });
      double mass = 0;
      for (size_t place = 0; place < scores.size(); ++place) {
        EXPECT_EQ(scores[place].rank, place + 1) << "token " << scores[place].chosen.token;
        mass += std::exp(scores[place].chosen.logprob);
      }
      EXPECT_NEAR(mass, 1, 1e-5);
    });
  }
}

TEST_P(Scoring, LogitsThatAreNotFiniteEndOnlyTheirRequest) {
  TinyModel model;
  model.fill_row("model.embed_tokens.weight", 300, NAN);
  const Request healthy{.prompt = make_prompt(1, 20), .max_tokens = 3, .prompt_logprobs = 1};
  Request broken = healthy;
  broken.prompt[10] = 300;
  const EngineOptions options = tiny_options(model.save());
  const Outcome outcome = run(options, {broken, healthy});
  EXPECT_TRUE(outcome.replies[0].failed);
  EXPECT_LE(outcome.replies[0].prompt_logprobs.size(), 10);
  EXPECT_THAT(outcome.replies[0].tokens, testing::IsEmpty());
  EXPECT_EQ(outcome.replies[1], run(options, {healthy}).replies[0]);
}

OUTRIDER_ON_BOTH_BACKENDS(Scoring);

}  // namespace
}  // namespace outrider
