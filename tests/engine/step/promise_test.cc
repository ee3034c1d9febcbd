// Speculation changes speed, never the answer. Replies are compared in their tokens and in every
// bit of their logprobs, which shows a change of rounding long before it would change a token.

#include <gtest/gtest.h>

#include <cstdlib>

#include "tests/engine/support/random_models.h"
#include "tests/engine/support/rig.h"
#include "tests/engine/support/scripted_drafter.h"
#include "tests/engine/support/tiny_model.h"
#include "tests/support/backends.h"
#include "tests/support/ranks.h"

namespace outrider {
namespace {

struct PromiseMatrix {
  TinyShape shape;
  int requests = 6;
  int max_tokens = 48;
  std::vector<int> draft_lengths;
  std::vector<Traffic> traffics;
  DType dtype = DType::kBFloat16;
  bool rotates = false;  // the draft lengths take the traffics in turn, instead of each taking all
  Quantization quantization = Quantization::kNone;
  const char* random_model = nullptr;  // keys for RandomModels, in place of `shape`
  KvCacheType kv_cache_dtype = KvCacheType::kModel;
};

PromiseMatrix full_matrix() {
  PromiseMatrix matrix;
  for (int drafts = 0; drafts <= kMaxDrafts; ++drafts) matrix.draft_lengths.push_back(drafts);
  for (const std::optional<int> chunk : {std::optional<int>(), std::optional<int>(13)}) {
    matrix.traffics.push_back({.one_at_a_time = true, .chunk_tokens = chunk});
    matrix.traffics.push_back({.steps_between_arrivals = 2, .chunk_tokens = chunk});
    matrix.traffics.push_back({.chunk_tokens = chunk, .kv_pages = 11});
  }
  matrix.traffics.push_back({.chunk_tokens = 13, .kv_pages = 11, .prefix_caching = true});
  return matrix;
}

void check_promise(Device& device, Communicator& communicator, const PromiseMatrix& matrix) {
  TinyShape noisy = matrix.shape;
  noisy.noise = 0.05F;
  const TinyModel target(matrix.shape);
  const TinyModel draft(noisy);
  const std::vector<Request> requests = varied_requests(matrix.requests, matrix.max_tokens);
  std::optional<RandomModels> random;
  if (matrix.random_model != nullptr)
    random.emplace(matrix.shape.max_positions, matrix.random_model);
  EngineOptions options = random ? random->plain() : tiny_options(target.save());
  options.dtype = matrix.dtype;
  options.quantization = matrix.quantization;
  options.kv_cache_dtype = matrix.kv_cache_dtype;
  options.enforce_eager = true;
  const Outcome plain = Rig(device, communicator, options).run(requests, {.one_at_a_time = true});
  for (const Reply& reply : plain.replies) ASSERT_TRUE(reply.finish.has_value()) << reply;

  options.speculation = {DraftMethod::kDraftModel, draft.save(), matrix.draft_lengths.back()};
  DrafterFactory drafter = make_drafter;
  if (random || matrix.shape.delta_dim > 0) {  // which have no draft model
    options.speculation = {DraftMethod::kNgram, "", matrix.draft_lengths.back()};
    drafter = knowing(requests, plain.replies, kVaryingRight);
  }
  for (const bool eager : {false, true}) {
    options.enforce_eager = eager;
    Rig rig(device, communicator, options, drafter);
    for (const int drafts : matrix.draft_lengths) {
      for (size_t index = 0; index < matrix.traffics.size(); ++index) {
        if (matrix.rotates && index != (drafts + (eager ? 3 : 0)) % matrix.traffics.size())
          continue;
        SCOPED_TRACE(concat(eager ? "eager, " : "graph, ", drafts, " drafts, traffic ", index));
        const Traffic& traffic = matrix.traffics[index];
        const Outcome outcome = rig.run(with_max_drafts(requests, drafts), traffic);
        ASSERT_EQ(outcome.replies, plain.replies);
        // The run must have been what it claims to be.
        EXPECT_EQ(outcome.preemptions > 0, traffic.kv_pages || traffic.spare_sliding_pages);
        EXPECT_EQ(outcome.accepted > 0, drafts > 0);
        EXPECT_EQ(outcome.accepted<outcome.drafted, drafts> 0);
      }
    }
  }
}

class Promise : public BackendTest {};

TEST_P(Promise, HoldsAcrossTheMatrixOnOneRank) {
  check_promise(device(), *make_communicator(device()), full_matrix());
}

// Its draft model has the same windows.
PromiseMatrix sliding_matrix() {
  PromiseMatrix matrix = full_matrix();
  matrix.shape = {.window = 8, .full_layers = 1};
  matrix.traffics.push_back({.chunk_tokens = 13, .prefix_caching = true, .spare_sliding_pages = 3});
  matrix.rotates = true;
  return matrix;
}

TEST_P(Promise, HoldsWithSlidingLayers) {
  check_promise(device(), *make_communicator(device()), sliding_matrix());
}

TEST_P(Promise, HoldsWithFp8Kv) {
  PromiseMatrix matrix = sliding_matrix();
  matrix.kv_cache_dtype = KvCacheType::kFp8;
  check_promise(device(), *make_communicator(device()), matrix);
}

TEST_P(Promise, HoldsInFloat16) {
  PromiseMatrix matrix = full_matrix();
  matrix.draft_lengths = {3};
  matrix.dtype = DType::kFloat16;
  check_promise(device(), *make_communicator(device()), matrix);
}

PromiseMatrix matrix_of(int experts, Quantization quantization) {
  PromiseMatrix matrix = full_matrix();
  matrix.shape.experts = experts;
  matrix.quantization = quantization;
  return matrix;
}

TEST_P(Promise, HoldsInFp8) {
  check_promise(device(), *make_communicator(device()), matrix_of(0, Quantization::kFp8));
}

TEST_P(Promise, HoldsWithExperts) {
  check_promise(device(), *make_communicator(device()), matrix_of(5, Quantization::kNone));
}

TEST_P(Promise, HoldsWithExpertsInFp8) {
  check_promise(device(), *make_communicator(device()), matrix_of(5, Quantization::kFp8));
}

PromiseMatrix hybrid_matrix(DeviceKind kind) {
  PromiseMatrix matrix = full_matrix();
  matrix.shape = {.layers = 3, .delta_dim = tiny_delta_dim(kind)};
  matrix.traffics.push_back({.chunk_tokens = 40, .prefix_caching = true, .states = 3});
  matrix.rotates = kind == DeviceKind::kCpu && std::getenv("OUTRIDER_FULL_MATRIX") == nullptr;
  return matrix;
}

TEST_P(Promise, HoldsWithRecurrentLayers) {
  check_promise(device(), *make_communicator(device()), hybrid_matrix(GetParam()));
}

TEST_P(Promise, HoldsWithRecurrentLayersInFp8) {
  PromiseMatrix matrix = hybrid_matrix(GetParam());
  matrix.draft_lengths = {3};
  matrix.rotates = false;
  matrix.quantization = Quantization::kFp8;
  check_promise(device(), *make_communicator(device()), matrix);
}

// With shared KV and per-layer embeddings, or with experts. Replies run far past the window.
constexpr TinyShape kGemmaE{.layers = 4, .gemma_window = 8, .shared_kv_layers = 2};
constexpr TinyShape kGemmaWithExperts{.experts = 5, .gemma_window = 8};

PromiseMatrix gemma_matrix(const TinyShape& shape, Quantization quantization) {
  PromiseMatrix matrix = matrix_of(0, quantization);
  matrix.shape = shape;
  matrix.draft_lengths = {0, 1, 2, 4, 5, 6};
  matrix.rotates = true;
  return matrix;
}

TEST_P(Promise, HoldsInGemmaWithSharedKv) {
  check_promise(device(), *make_communicator(device()), gemma_matrix(kGemmaE, Quantization::kNone));
}

TEST_P(Promise, HoldsInGemmaWithExpertsInFp8) {
  check_promise(device(), *make_communicator(device()),
                gemma_matrix(kGemmaWithExperts, Quantization::kFp8));
}

void check_wrong_drafts(Device& device, EngineOptions options) {
  const std::vector<Request> requests = varied_requests(3, 200);
  const auto communicator = make_communicator(device);
  const Outcome plain = Rig(device, *communicator, options).run(requests);
  options.speculation = {DraftMethod::kNgram, "", 4};
  const Outcome outcome = Rig(device, *communicator, options, knowing(requests, plain.replies, 0))
                              .run(requests, {.chunk_tokens = 13});
  EXPECT_EQ(outcome.replies, plain.replies);
  EXPECT_GT(outcome.drafted, 4 * 200);
  EXPECT_EQ(outcome.accepted, 0);
}

TEST_P(Promise, HoldsInGemmaFarPastTheWindowWithDraftsThatAreAlwaysWrong) {
  check_wrong_drafts(device(), tiny_options(TinyModel(kGemmaE).save()));
}

TEST_P(Promise, HoldsInGptOssFarPastTheWindowWithDraftsThatAreAlwaysWrong) {
  check_wrong_drafts(device(), RandomModels(1024, RandomModels::kGptOss).plain());
}

PromiseMatrix random_matrix(const char* keys) {
  PromiseMatrix matrix = gemma_matrix({}, Quantization::kNone);
  matrix.random_model = keys;
  return matrix;
}

TEST_P(Promise, HoldsInInt4) {
  check_promise(device(), *make_communicator(device()), random_matrix(RandomModels::kInt4));
}

TEST_P(Promise, HoldsInGptOss) {
  check_promise(device(), *make_communicator(device()), random_matrix(RandomModels::kGptOss));
}

// The same logits under the same cap meet the same noise.
TEST_P(Promise, GemmaAcceptsEveryDraftOfItsOwn) {
  const TinyModel model(kGemmaWithExperts);
  const Request request{make_prompt(1, 20), {.temperature = 2, .seed = 5}, 200};
  const auto communicator = make_communicator(device());
  Rig rig(device(), *communicator, tiny_options(model.save(), model.save()));
  const Outcome outcome = rig.run({request});
  EXPECT_GT(outcome.drafted, 100);
  EXPECT_EQ(outcome.accepted, outcome.drafted);
}

TEST_P(Promise, HoldsOverFiveHundredTokens) {
  check_promise(device(), *make_communicator(device()),
                {.requests = 8,
                 .max_tokens = 500,
                 .draft_lengths = {4},
                 .traffics = {{.one_at_a_time = true}, {}}});
}

// Short, since a collective among processes that share a GPU takes milliseconds.
void check_promise_on_processes(DeviceKind kind, int ranks, TinyShape shape = {.layers = 1},
                                Quantization quantization = Quantization::kNone) {
  on_rank_processes(kind, ranks, [=](Device& device, Communicator& communicator) {
    check_promise(device, communicator,
                  {.shape = shape,
                   .requests = 2,
                   .max_tokens = 26,
                   .draft_lengths = {3},
                   .traffics = {{.chunk_tokens = 9, .kv_pages = 4}},
                   .quantization = quantization});
  });
}

TEST_P(Promise, HoldsOnTwoRankProcesses) { check_promise_on_processes(GetParam(), 2); }
TEST_P(Promise, HoldsOnFourRankProcesses) { check_promise_on_processes(GetParam(), 4); }

TEST_P(Promise, HoldsWithExpertsInFp8OnTwoRankProcesses) {
  check_promise_on_processes(GetParam(), 2, {.layers = 1, .experts = 5}, Quantization::kFp8);
}

TEST_P(Promise, HoldsWithRecurrentLayersOnTwoRankProcesses) {
  check_promise_on_processes(GetParam(), 2, {.delta_dim = tiny_delta_dim(GetParam())});
}

TEST_P(Promise, HoldsInGemmaOnTwoRankProcesses) {
  check_promise_on_processes(GetParam(), 2, kGemmaWithExperts);
}

OUTRIDER_ON_BOTH_BACKENDS(Promise);

class PromiseOnCpuRanks : public testing::TestWithParam<int> {};

// Collectives make the whole matrix take minutes, so that needs OUTRIDER_FULL_MATRIX. Without it,
// every draft length and every traffic still runs both with graphs and without.
TEST_P(PromiseOnCpuRanks, HoldsAcrossTheMatrix) {
  PromiseMatrix matrix = full_matrix();
  matrix.rotates = std::getenv("OUTRIDER_FULL_MATRIX") == nullptr;
  on_rank_threads(DeviceKind::kCpu, GetParam(), [&](Device& device, Communicator& communicator) {
    check_promise(device, communicator, matrix);
  });
}

TEST_P(PromiseOnCpuRanks, HoldsWithExpertsInFp8) {
  PromiseMatrix matrix = matrix_of(5, Quantization::kFp8);
  matrix.rotates = true;
  on_rank_threads(DeviceKind::kCpu, GetParam(), [&](Device& device, Communicator& communicator) {
    check_promise(device, communicator, matrix);
  });
}

TEST_P(PromiseOnCpuRanks, HoldsInGptOss) {
  PromiseMatrix matrix = random_matrix(RandomModels::kGptOss);
  matrix.draft_lengths = {4};
  on_rank_threads(DeviceKind::kCpu, GetParam(), [&](Device& device, Communicator& communicator) {
    check_promise(device, communicator, matrix);
  });
}

TEST_P(PromiseOnCpuRanks, HoldsWithRecurrentLayers) {
  PromiseMatrix matrix = hybrid_matrix(DeviceKind::kCpu);
  matrix.draft_lengths = {0, 2, 4, 7};
  matrix.rotates = true;
  on_rank_threads(DeviceKind::kCpu, GetParam(), [&](Device& device, Communicator& communicator) {
    check_promise(device, communicator, matrix);
  });
}

TEST_P(PromiseOnCpuRanks, HoldsWithSlidingLayers) {
  PromiseMatrix matrix = sliding_matrix();
  matrix.draft_lengths = {4};
  on_rank_threads(DeviceKind::kCpu, GetParam(), [&](Device& device, Communicator& communicator) {
    check_promise(device, communicator, matrix);
  });
}

INSTANTIATE_TEST_SUITE_P(, PromiseOnCpuRanks, testing::Values(2, 4),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace outrider
