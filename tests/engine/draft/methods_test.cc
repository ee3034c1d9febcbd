// Every method, on random weights. Python tests compare the drafts themselves with references.

#include <gtest/gtest.h>

#include <algorithm>
#include <utility>

#include "engine/model/blocks/experts.h"
#include "engine/resolve.h"
#include "tests/engine/support/random_models.h"
#include "tests/engine/support/rig.h"
#include "tests/engine/support/scoring_check.h"
#include "tests/engine/support/tiny_model.h"
#include "tests/support/backends.h"
#include "tests/support/ranks.h"

namespace outrider {
namespace {

std::vector<std::string> every_drafter() {
  std::vector<std::string> names(std::begin(RandomModels::kMethods),
                                 std::end(RandomModels::kMethods));
  names.emplace_back("dflash2");
  return names;
}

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
                   const std::vector<Traffic>& traffics, const std::vector<bool>& eager_modes,
                   const RandomModels& models = RandomModels(),
                   Quantization quantization = Quantization::kNone) {
  EngineOptions plain_options = models.plain();
  plain_options.quantization = quantization;
  const Outcome plain = Rig(device, communicator, plain_options).run(requests, traffics[0]);
  for (const std::string& method : every_drafter()) {
    for (const bool eager : eager_modes) {
      EngineOptions options = models.with(method);
      options.quantization = quantization;
      options.enforce_eager = eager;
      options.speculation.adaptive = true;
      options.speculation.lookup = true;
      Rig rig(device, communicator, options);
      for (size_t index = 0; index < traffics.size(); ++index) {
        SCOPED_TRACE(concat(method, eager ? ", eager" : ", graph", ", traffic ", index));
        const Outcome outcome = rig.run(requests, traffics[index]);
        ASSERT_EQ(outcome.replies, plain.replies);
        if (traffics[index].costs) {
          // A random DFlash 2 can only draft its candidates, which few short replies may all miss.
          EXPECT_GT(method == "dflash2" ? outcome.drafted : outcome.accepted, 0);
        }
      }
    }
  }
}

std::vector<Traffic> method_traffics() {
  return {{.one_at_a_time = true, .costs = costly_rows()},
          {.steps_between_arrivals = 2},  // with the costs that it has measured
          {.chunk_tokens = 13, .costs = costly_rows()},
          {.kv_pages = 12, .costs = costly_rows()},
          {.kv_pages = 12, .costs = costly_rows(), .prefix_caching = true}};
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
  check_methods(device(), *make_communicator(device()), method_requests(6, 48), method_traffics(),
                {false, true});
}

// Granite is quantised while loading, and its drafters with it.
TEST_P(Methods, KeepThePromiseInEveryFamilyAndFormat) {
  const std::pair<const char*, Quantization> targets[] = {
      {R"("model_type": "smollm3", "no_rope_layer_interval": 2, "eos_token_id": null)",
       Quantization::kNone},
      {R"("model_type": "granitemoe", "residual_multiplier": 0.22)", Quantization::kFp8},
      {R"("model_type": "qwen3_moe", "num_experts": 12, "moe_intermediate_size": 32)",
       Quantization::kNone},
      {R"("model_type": "qwen3_moe", "num_experts": 12, "moe_intermediate_size": 128, "mlp_only_layers": [0],
          "quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]})",
       Quantization::kNone},
      {RandomModels::kInt4, Quantization::kNone},
      {RandomModels::kGptOss, Quantization::kNone},
      {R"("model_type": "qwen3_moe", "num_experts": 12, "moe_intermediate_size": 48, "mlp_only_layers": [0],
          "quantization_config": {"quant_algo": "NVFP4"})",
       Quantization::kNone}};
  // The request that repeats itself goes first. One chance match that fails before it would stop
  // lookup for longer than these replies last.
  std::vector<Request> requests = method_requests(4, 24);
  std::swap(requests.front(), requests.back());
  for (const auto& [keys, quantization] : targets) {
    SCOPED_TRACE(keys);
    const RandomModels models(176, keys);
    const auto communicator = make_communicator(device());
    check_methods(device(), *communicator, requests,
                  {{.chunk_tokens = 13, .kv_pages = 12, .costs = costly_rows()}}, {false}, models,
                  quantization);
    EngineOptions options = models.with("eagle3");
    options.quantization = quantization;
    check_scoring(device(), *communicator, options);
  }
}

TEST_P(Methods, KeepThePromiseInGemma) {
  const RandomModels models = RandomModels::gemma();
  const auto communicator = make_communicator(device());
  check_methods(device(), *communicator, method_requests(4, 24),
                {{.chunk_tokens = 13, .kv_pages = 12, .costs = costly_rows()},
                 {.costs = costly_rows(), .prefix_caching = true}},
                {false}, models);
  EngineOptions options = models.with("mtp");
  options.quantization = Quantization::kFp8;
  check_scoring(device(), *communicator, options);
}

// RandomModels would give a hybrid the MTP layer of a Qwen3, and not its own.
TEST_P(Methods, AHybridsOwnMtpLayerKeepsThePromise) {
  const std::string hybrid = R"("full_attention_interval": 2, "partial_rotary_factor": 0.5,
      "linear_num_key_heads": 2, "linear_num_value_heads": 2, "model_type": )";
  const std::string experts = R"("qwen3_5_moe_text", "num_experts": 12,
      "moe_intermediate_size": 128, "shared_expert_intermediate_size": 128,
      "quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]})";
  const std::vector<Request> requests = method_requests(4, 24);
  for (const std::string& keys : {hybrid + R"("qwen3_5_text")", hybrid + experts}) {
    SCOPED_TRACE(keys);
    const RandomModels models(176, keys);
    EngineOptions options = models.plain();
    const Outcome plain = run(options, requests);
    options.speculation = {.method = DraftMethod::kMtp, .max_drafts = 3};
    const Outcome outcome = run(options, requests, {.chunk_tokens = 13, .kv_pages = 12});
    EXPECT_EQ(outcome.replies, plain.replies);
    EXPECT_GT(outcome.accepted, 0);
  }
}

// Rows that all held one token would wake only two experts, and make drafts look free.
TEST_P(Methods, CostsAreMeasuredOnRowsThatWakeDifferentExperts) {
  const RandomModels models(
      176,
      R"("model_type": "qwen3_moe", "num_experts": 64, "num_experts_per_tok": 2, "moe_intermediate_size": 32)");
  EngineOptions options = models.with("ngram");
  options.device = GetParam();
  options.max_num_seqs = 1;
  options.speculation.max_drafts = 7;
  const auto communicator = make_communicator(device());
  const Decoder* target = nullptr;
  Worker worker(device(), *communicator, resolve(options, GpuPolicy::kMustExist).config,
                [&](const DrafterParts& parts) {
                  target = &parts.target;
                  return make_drafter(parts);
                });
  worker.start(worker.cache_sizes_possible());
  const int last_rows = worker.measure_costs().verify.back().size;
  const auto& experts = dynamic_cast<const Experts&>(*target->weights().layers[0].feed_forward);
  EXPECT_GT(experts.last_tile_count(), last_rows);
  EXPECT_EQ(target->weights().all_rows_bytes() - target->weights().one_row_bytes(),
            2 * (64 - 2) * 3 * 32 * 64 * size_of(DType::kBFloat16));
}

TEST_P(Methods, KeepThePromiseOnTwoRankProcesses) {
  on_rank_processes(GetParam(), 2, [](Device& device, Communicator& communicator) {
    check_methods(device, communicator, method_requests(2, 8), {{.costs = costly_rows()}}, {false});
  });
}

class CountingCommunicator final : public Communicator {
 public:
  explicit CountingCommunicator(Communicator& inner) : inner_(inner) {}

  int rank() const override { return inner_.rank(); }
  int size() const override { return inner_.size(); }
  void all_gather(const void* part, void* gathered, size_t bytes) override {
    ++collectives;
    inner_.all_gather(part, gathered, bytes);
  }
  void all_reduce(const Matrix& values) override {
    ++collectives;
    inner_.all_reduce(values);
  }

  int collectives = 0;

 private:
  Communicator& inner_;
};

TEST_P(Methods, WholeEmbeddingsSpareEachPassACollective) {
  const auto gemma = RandomModels::gemma();
  // The collectives of a step with embeddings that are cut, and with whole ones.
  const std::tuple<EngineOptions, int, int> cases[] = {{models_.plain(), 6, 5},
                                                       {models_.with("eagle3"), 23, 17},
                                                       {models_.with("draft_model"), 22, 17},
                                                       {models_.with("dflash"), 12, 10},
                                                       {gemma.with("mtp"), 30, 25}};
  on_rank_threads(GetParam(), 2, [&](Device& rank_device, Communicator& communicator) {
    for (const auto& [options, when_cut, when_whole] : cases) {
      EngineConfig config = config_for(options, rank_device, communicator.size());
      config.enforce_eager = true;
      for (const bool whole : {false, true}) {
        config.replicates_embeddings = whole;
        CountingCommunicator counter(communicator);
        std::vector<int> counts;  // of the step before each plan
        const auto count = [&](const StepPlan&) {
          counts.push_back(std::exchange(counter.collectives, 0));
        };
        Rig(rank_device, counter, config, 0)
            .run({{make_prompt(0, 5), {}, 12}}, {.edit_plan = count});
        EXPECT_EQ(counts.at(2), whole ? when_whole : when_cut);
      }
    }
  });
}

// The Gemma's LM head is tied, and so a slice of the whole embedding.
TEST_P(Methods, WholeEmbeddingsChangeNoBit) {
  TinyModel gemma({.gemma_window = 8});
  gemma.tensors.erase("lm_head.weight");
  const TinyModel llama({.layers = 1});
  const EngineOptions options = tiny_options(gemma.save(), llama.save());
  const std::vector<Request> requests = varied_requests(5, 8);
  on_rank_threads(GetParam(), 3, [&](Device& rank_device, Communicator& communicator) {
    EngineConfig config = config_for(options, rank_device, communicator.size());
    config.enforce_eager = true;
    config.replicates_embeddings = false;
    const Outcome cut = Rig(rank_device, communicator, config, 0).run(requests);
    config.replicates_embeddings = true;
    const Outcome whole = Rig(rank_device, communicator, config, 0).run(requests);
    EXPECT_EQ(whole.replies, cut.replies);
    EXPECT_EQ(acceptance_of(whole), acceptance_of(cut));
  });
}

TEST_P(Methods, DraftAlikeWithChunksAndPreemption) {
  const std::vector<Request> requests = method_requests(6, 48);
  for (const std::string& method : every_drafter()) {
    SCOPED_TRACE(method);
    const Outcome whole = run(models_.with(method), requests, {.one_at_a_time = true});
    EXPECT_GT(whole.accepted, 0);
    for (const bool caching : {false, true}) {
      const Outcome cramped = run(models_.with(method), requests,
                                  {.chunk_tokens = 13, .kv_pages = 12, .prefix_caching = caching});
      EXPECT_GT(cramped.preemptions, 0);
      EXPECT_EQ(acceptance_of(cramped), acceptance_of(whole)) << "caching " << caching;
    }
  }
}

// A penalty makes a block's drafts be picked one after another, even if it moves no logit.
TEST_P(Methods, ABlockGivesTheSameDraftsInOnePickAsInMany) {
  std::vector<Request> requests = method_requests(6, 48);
  for (Request& request : requests) {
    request.sampling.repetition_penalty = 1;
    request.sampling.presence_penalty = request.sampling.frequency_penalty = 0;
  }
  const Outcome at_once = run(models_.with("dflash"), requests);
  for (Request& request : requests) request.sampling.presence_penalty = 1e-30F;
  const Outcome in_turn = run(models_.with("dflash"), requests);
  EXPECT_GT(at_once.accepted, 0);
  EXPECT_LT(at_once.accepted, at_once.drafted);
  EXPECT_EQ(acceptance_of(at_once), acceptance_of(in_turn));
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

// As many values as three taps of a 70B have.
TEST_P(Methods, NormBeforeFcTakes24576Values) {
  const TempFolder folder;
  const std::string shape = R"("model_type": "llama", "dtype": "bfloat16", "vocab_size": 301,
      "hidden_size": 512, "intermediate_size": 8, "num_attention_heads": 1, "head_dim": 32,
      "max_position_embeddings": 176)";
  std::string taps = "0";
  for (int layer = 1; layer < 48; ++layer) taps += concat(",", layer);
  folder.write("target/config.json", concat("{", shape, R"(, "num_hidden_layers": 48})"));
  folder.write("head/config.json",
               concat("{", shape, R"(, "num_hidden_layers": 1, "draft_vocab_size": 301,
                   "norm_before_fc": true, "eagle_aux_hidden_state_layer_ids": [)",
                      taps, "]}"));
  EngineOptions plain = models_.plain();
  EngineOptions drafting = models_.with("eagle3");
  plain.model_folder = drafting.model_folder = folder.path() / "target";
  drafting.speculation.model_folder = folder.path() / "head";
  const std::vector<Request> requests = {{{1, 2, 3}, {.logit_bias = {{1, 100}, {2, 98}}}, 12}};
  const Outcome outcome = run(drafting, requests);
  EXPECT_EQ(outcome.replies, run(plain, requests).replies);
  EXPECT_GT(outcome.accepted, 0);
}

OUTRIDER_ON_BOTH_BACKENDS(Methods);

TEST(MethodNotes, SayWhatAHeadBorrowsFromTheTarget) {
  const RandomModels models;
  const auto borrows = [&](const char* method, const std::string& part) {
    EngineOptions options = models.with(method);
    options.device = DeviceKind::kCpu;
    const std::vector<std::string> notes = resolve(options, GpuPolicy::kMustExist).notes;
    return std::ranges::count(notes, "the drafter borrows the target's " + part) > 0;
  };
  for (const char* part : {"embedding", "LM head"}) {
    EXPECT_TRUE(borrows("dflash", part));
    EXPECT_TRUE(borrows("mtp", part));
    EXPECT_FALSE(borrows("draft_model", part));
  }
  EXPECT_FALSE(borrows("eagle3", "LM head"));
}

TEST(MethodNotes, TellHowToTurnOnAnUnusedMtpLayer) {
  const auto advises = [](EngineOptions options) {
    options.device = DeviceKind::kCpu;
    return std::ranges::any_of(resolve(options, GpuPolicy::kMustExist).notes, [](const auto& note) {
      return note.ends_with("--speculative-config.method mtp");
    });
  };
  const RandomModels with_layer;
  EXPECT_TRUE(advises(with_layer.plain()));
  EXPECT_FALSE(advises(with_layer.with("mtp")));
  EXPECT_FALSE(advises(RandomModels(176, R"("model_type": "llama")").plain()));
}

TEST(MethodsOnCpuRanks, KeepThePromiseOnFourRanks) {
  on_rank_threads(DeviceKind::kCpu, 4, [](Device& device, Communicator& communicator) {
    check_methods(device, communicator, method_requests(6, 48), method_traffics(), {false});
  });
}

}  // namespace
}  // namespace outrider
