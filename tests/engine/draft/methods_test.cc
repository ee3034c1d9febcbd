// Every method, on random weights. They give nearly flat logits, so drafts are often accepted under
// the coupled rule. Python tests compare the drafts themselves with references.

#include <gtest/gtest.h>

#include "tests/engine/support/rig.h"
#include "tests/engine/support/tiny_model.h"
#include "tests/support/backends.h"
#include "tests/support/ranks.h"

namespace outrider {
namespace {

class RandomModels {
 public:
  static constexpr const char* kMethods[] = {"draft_model", "mtp",    "eagle3",
                                             "dflash",      "dspark", "ngram"};

  RandomModels() {
    write("target",
          R"("model_type": "mimo", "num_hidden_layers": 2, "num_nextn_predict_layers": 1)");
    write("draft_model", R"("model_type": "llama", "num_hidden_layers": 1)");
    write("eagle3", R"("model_type": "llama", "num_hidden_layers": 1, "draft_vocab_size": 280,
                       "eagle_aux_hidden_state_layer_ids": [0, 1])");
    write("dflash", R"("model_type": "qwen3", "num_hidden_layers": 2, "block_size": 6,
                       "dflash_config": {"mask_token_id": 300, "target_layer_ids": [0]})");
    write("dspark", R"("model_type": "qwen3", "num_hidden_layers": 1, "block_size": 5,
                       "architectures": ["Qwen3DSparkModel"], "mask_token_id": 300,
                       "target_layer_ids": [-1, 0], "markov_rank": 16,
                       "enable_confidence_head": true, "confidence_head_with_markov": true)");
  }

  EngineOptions plain() const {
    EngineOptions options = tiny_options(folder_.path() / "target");
    options.load_format = LoadFormat::kRandom;
    return options;
  }

  EngineOptions with(const std::string& method) const {
    EngineOptions options = plain();
    options.speculation = {.method = method == "ngram" ? DraftMethod::kNgram : DraftMethod::kMtp,
                           .max_drafts = 4};
    if (method != "ngram" && method != "mtp") {
      options.speculation.model_folder = folder_.path() / method;
      options.speculation.detects_method = true;
    }
    return options;
  }

 private:
  void write(const std::string& name, const std::string& keys) const {
    folder_.write(name + "/config.json", "{" + keys + R"(, "dtype": "bfloat16", "vocab_size": 301,
        "hidden_size": 64, "intermediate_size": 104, "num_attention_heads": 4,
        "num_key_value_heads": 2, "head_dim": 32, "max_position_embeddings": 176})");
  }

  TempFolder folder_;
};

// The last request repeats itself, which gives lookup something to find, and runs into the limit.
std::vector<Request> method_requests(int count, int max_tokens) {
  std::vector<Request> requests = varied_requests(count, max_tokens);
  requests.push_back(
      {std::vector<TokenId>(176 - max_tokens, 1), {.seed = 1, .logit_bias = {{1, 100}, {2, 98}}}});
  return requests;
}

// Makes the policy cut rows in some steps, and stop drafting in others.
StepCosts costly_rows() {
  return {.verify = {{1, 1}, {6, 1.3}, {8, 2.5}, {40, 12}},
          .draft_one = {{1, 0.1}},
          .draft_all = {{1, 0.2}}};
}

void check_methods(Device& device, Communicator& communicator, const std::vector<Request>& requests,
                   const std::vector<Traffic>& traffics, const std::vector<bool>& eager_modes) {
  const RandomModels models;
  const Outcome plain = Rig(device, communicator, models.plain()).run(requests, traffics[0]);
  for (const char* method : RandomModels::kMethods) {
    for (const bool eager : eager_modes) {
      EngineOptions options = models.with(method);
      options.enforce_eager = eager;
      options.speculation.adaptive = true;
      options.speculation.lookup = true;
      Rig rig(device, communicator, options);
      for (size_t index = 0; index < traffics.size(); ++index) {
        SCOPED_TRACE(concat(method, eager ? ", eager" : ", graph", ", traffic ", index));
        const Outcome outcome = rig.run(requests, traffics[index]);
        ASSERT_EQ(outcome.replies, plain.replies);
        if (traffics[index].costs) {
          EXPECT_GT(outcome.accepted, 0);
        }
      }
    }
  }
}

void check_methods_fully(Device& device, Communicator& communicator) {
  check_methods(device, communicator, method_requests(6, 48),
                {{.one_at_a_time = true, .costs = costly_rows()},
                 {.steps_between_arrivals = 2},  // with the costs that it has measured
                 {.chunk_tokens = 13, .costs = costly_rows()},
                 {.kv_pages = 12, .costs = costly_rows()}},
                {false, true});
}

class Methods : public BackendTest {
 protected:
  Outcome run(const EngineOptions& options, const std::vector<Request>& requests,
              const Traffic& traffic = {}) {
    return Rig(device(), *make_communicator(device()), options).run(requests, traffic);
  }

  RandomModels models_;
};

TEST_P(Methods, KeepThePromiseWithAdaptiveLength) {
  check_methods_fully(device(), *make_communicator(device()));
}

TEST_P(Methods, KeepThePromiseOnTwoRankProcesses) {
  on_rank_processes(GetParam(), 2, [](Device& device, Communicator& communicator) {
    check_methods(device, communicator, method_requests(2, 8), {{.costs = costly_rows()}}, {false});
  });
}

TEST_P(Methods, DraftAlikeWithChunksAndPreemption) {
  const std::vector<Request> requests = method_requests(6, 48);
  for (const char* method : RandomModels::kMethods) {
    SCOPED_TRACE(method);
    const Outcome whole = run(models_.with(method), requests, {.one_at_a_time = true});
    const Outcome cramped =
        run(models_.with(method), requests, {.chunk_tokens = 13, .kv_pages = 12});
    EXPECT_GT(whole.accepted, 0);
    EXPECT_GT(cramped.preemptions, 0);
    for (size_t i = 0; i < requests.size(); ++i) {
      EXPECT_EQ(cramped.replies[i].drafted, whole.replies[i].drafted) << i;
      EXPECT_EQ(cramped.replies[i].accepted, whole.replies[i].accepted) << i;
    }
  }
}

// Drafting pays for one or two sequences and not for more, so it stops while a burst of short
// requests passes. A drafter that equals the target shows any gap in its KV as a rejection.
TEST_P(Methods, ADraftModelCatchesUpAfterStepsWithoutDrafts) {
  const TinyModel target;
  EngineOptions options = tiny_options(target.save(), target.save());
  options.speculation.adaptive = true;
  std::vector<Request> requests = varied_requests(5, 40);
  requests[0].max_tokens = 300;
  const StepCosts costs{.verify = {{1, 1}, {10, 1}},
                        .draft_one = {{2, 0.1}, {4, 9}},
                        .draft_all = {{2, 0.1}, {4, 9}}};
  const Outcome outcome =
      run(options, requests, {.steps_between_arrivals = 2, .chunk_tokens = 16, .costs = costs});
  EXPECT_EQ(outcome.accepted, outcome.drafted);
  EXPECT_GT(outcome.replies[0].steps, 300 / 5 + 15);
  EXPECT_LT(outcome.replies[0].steps, 300 / 2);
}

// Eight rows for four sequences. Lookup is sure of one of them, and has only weak guesses for the
// others, whose replies are random over two tokens.
TEST_P(Methods, ScarceRowsGoToTheLikeliestDrafts) {
  std::vector<Request> requests;
  for (uint64_t seed = 0; seed < 4; ++seed) {
    requests.push_back(
        {{1}, {.seed = seed, .logit_bias = {{1, 100}, {2, seed == 3 ? 0.0F : 100.0F}}}, 170});
  }
  EngineOptions options = models_.with("ngram");
  options.speculation.adaptive = true;
  const StepCosts costs{.verify = {{8, 1}, {12, 9}}, .draft_one = {{8, 0}}, .draft_all = {{8, 0}}};
  const Outcome outcome = run(options, requests, {.costs = costs});
  EXPECT_LT(outcome.replies[3].steps, 170 / 3);
}

OUTRIDER_ON_BOTH_BACKENDS(Methods);

TEST(MethodsOnCpuRanks, KeepThePromiseOnFourRanks) {
  on_rank_threads(DeviceKind::kCpu, 4, check_methods_fully);
}

}  // namespace
}  // namespace outrider
