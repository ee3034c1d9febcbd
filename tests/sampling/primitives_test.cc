#include "sampling/primitives.h"

#include <gmock/gmock.h>

#include <cmath>
#include <numeric>

#include "distributed/shard.h"
#include "tests/sampling/cases.h"
#include "tests/support/backends.h"
#include "tests/support/ranks.h"

namespace outrider {
namespace {

using PrimitivesTest = BackendTest;
OUTRIDER_ON_BOTH_BACKENDS(PrimitivesTest);

// Many sequences that differ in their seed alone.
struct Copies {
  static constexpr int kVocabSize = 203;
  static constexpr int kCount = 2000;

  Copies(Device& on, Communicator& communicator, SamplingParams params)
      : device(on),
        shard(shard_range(kVocabSize, communicator.rank(), communicator.size())),
        primitives(on, communicator, {kVocabSize, shard, 2 * kCount}) {
    std::vector<Controls> all;
    for (params.seed = 0; params.seed < kCount; ++params.seed) all.push_back(controls_of(params));
    controls_buffer.upload(all);
    controls = {controls_buffer.data(), positions.data(), all[0].stages};
  }

  // Uploads this rank's columns of the rows, once for each sequence.
  FloatRows repeat(const std::vector<Logits>& rows) {
    Logits columns;
    for (size_t i = 0; i < kCount * rows.size(); ++i) {
      const auto first = rows[i % rows.size()].begin();
      columns.insert(columns.end(), first + shard.begin, first + shard.end);
    }
    return {uploads.emplace_back(device, columns).data(), shard.size(),
            static_cast<int>(kCount * rows.size())};
  }

  Tokens picked() const {
    Tokens ids;
    for (const Pick& pick : picks.download()) ids.push_back(pick.id);
    return ids;
  }

  Device& device;
  Range shard;
  Primitives primitives;
  Buffer<Controls> controls_buffer{device, kCount};
  Buffer<int32_t> positions{device, kCount};
  Buffer<TokenId> tokens{device, kCount};
  Buffer<Pick> picks{device, kCount};
  Buffer<Verdict> verdicts{device, kCount};
  SequenceControls controls;
  std::vector<Buffer<float>> uploads;
};

void with_copies(DeviceKind kind, const SamplingParams& params,
                 const std::function<void(Copies&)>& body) {
  for (const int ranks : {1, 2}) {
    on_rank_threads(kind, ranks, [&](Device& device, Communicator& communicator) {
      Copies copies(device, communicator, params);
      body(copies);
    });
  }
}

Logits some_row(unsigned seed) {
  std::mt19937 random(seed);
  return normal_logits(Copies::kVocabSize, 1.5F, random);
}

Logits probabilities_of(const Logits& logits, const SamplingParams& params = {}) {
  const auto values = reference::distribution(reference::processed(logits, {params}), params);
  return {values.begin(), values.end()};
}

void expect_samples_of(const Tokens& tokens, const Logits& weights) {
  std::vector<int> counts(weights.size());
  for (const TokenId token : tokens) ++counts.at(token);
  reference::Values logits;
  for (const float weight : weights) logits.push_back(std::log(std::max(weight, 0.0F)));
  EXPECT_LT(reference::chi_square_score(counts, reference::distribution(logits, {})),
            reference::kPassingScore);
}

TEST_P(PrimitivesTest, ArgmaxProbabilitiesAndSampleTokenAgreeWithTheReference) {
  const SamplingParams params{.temperature = 0.8F, .top_p = 0.9F};
  const Logits row = some_row(1);
  const Logits expected = probabilities_of(row, params);
  with_copies(GetParam(), params, [&](Copies& copies) {
    const FloatRows logits = copies.repeat({row});
    copies.primitives.argmax(logits, copies.picks.data());
    EXPECT_THAT(copies.picked(), testing::Each(std::ranges::max_element(row) - row.begin()));
    copies.primitives.sample_token(logits, copies.controls, copies.picks.data());
    expect_samples_of(copies.picked(), expected);

    const Buffer<float> out(copies.device, logits.stride);
    copies.primitives.probabilities({logits.values, logits.stride, 1}, copies.controls, out.data());
    const Logits own(expected.begin() + copies.shard.begin, expected.begin() + copies.shard.end);
    EXPECT_THAT(out.download(), testing::Pointwise(testing::FloatNear(1e-6F), own));
  });
}

// What top_tokens() should give for a row, by a stable sort.
Tokens top_ids(const Logits& row, int k) {
  Tokens ids(row.size());
  std::iota(ids.begin(), ids.end(), 0);
  const bool spoiled = std::ranges::any_of(row, [](float logit) { return !(logit < INFINITY); });
  std::erase_if(ids, [&](TokenId id) { return spoiled || row[id] == -INFINITY; });
  std::ranges::stable_sort(ids, std::greater(), [&](TokenId id) { return row[id]; });
  ids.resize(k, kNoToken);
  return ids;
}

TEST_P(PrimitivesTest, TopTokensAreThoseOfASortOnAnyNumberOfRanks) {
  constexpr int kVocabSize = 9001;
  std::mt19937 random(5);
  std::vector<Logits> rows(24);
  for (Logits& row : rows) row = random_logits(kVocabSize, random);
  rows[0].assign(kVocabSize, 0);
  rows[1].assign(kVocabSize, -INFINITY);
  rows[1][7] = rows[1][kVocabSize - 1] = 1;
  rows[2][kVocabSize - 2] = NAN;
  rows[3][3] = INFINITY;
  const int count = static_cast<int>(rows.size());
  for (const int ranks : {1, 2}) {
    on_rank_threads(GetParam(), ranks, [&](Device& device, Communicator& communicator) {
      const Range shard = shard_range(kVocabSize, communicator.rank(), ranks);
      Logits columns;
      for (const Logits& row : rows) {
        columns.insert(columns.end(), row.begin() + shard.begin, row.begin() + shard.end);
      }
      const Buffer<float> logits(device, columns);
      Primitives primitives(device, communicator, {kVocabSize, shard, count});
      for (const int k : {1, 16, kMaxListedTopK}) {
        const Buffer<TokenLogit> top(device, rows.size() * k);
        primitives.top_tokens({logits.data(), shard.size(), count}, k, top.data());
        std::vector<Tokens> ids(count);
        for (int place = 0; const auto& [id, logit] : top.download()) {
          const int row = place++ / k;
          ids[row].push_back(id);
          EXPECT_EQ(logit, id == kNoToken ? -INFINITY : rows[row][id]);
        }
        for (int row = 0; row < count; ++row) EXPECT_EQ(ids[row], top_ids(rows[row], k)) << row;
      }
    });
  }
}

TEST_P(PrimitivesTest, ARowWhoseStagesAreLeftOutGetsNoToken) {
  with_copies(GetParam(), {.top_k = 5}, [&](Copies& copies) {
    copies.controls.stages = 0;
    copies.primitives.sample_token(copies.repeat({some_row(1)}), copies.controls,
                                   copies.picks.data());
    EXPECT_THAT(copies.picked(), testing::Each(kNoToken));
  });
}

TEST_P(PrimitivesTest, CategoricalSamplesAndCorrectionsFollowTheirWeights) {
  const Logits p = probabilities_of(some_row(1));
  const Logits q = probabilities_of(some_row(2));
  Logits residual = p;
  std::ranges::transform(p, q, residual.begin(), std::minus());
  const TokenId likeliest = std::ranges::max_element(p) - p.begin();
  Logits rest = p;
  rest[likeliest] = 0;
  with_copies(GetParam(), {}, [&](Copies& copies) {
    CategoricalArgs args{copies.repeat({p}), copies.controls, copies.tokens.data()};
    copies.primitives.sample_categorical(args);
    expect_samples_of(copies.tokens.download(), p);
    copies.primitives.correct_residual(args, args.weights.values);  // no mass is left
    expect_samples_of(copies.tokens.download(), p);
    const Buffer<TokenId> excluded(copies.device, Tokens(Copies::kCount, likeliest));
    copies.primitives.correct_excluded(args, excluded.data());
    expect_samples_of(copies.tokens.download(), rest);

    const float* draft = copies.repeat({q}).values;
    copies.primitives.correct_residual(args, draft);
    const Tokens corrected = copies.tokens.download();
    expect_samples_of(corrected, residual);
    args.tiles = 3;
    copies.primitives.correct_residual(args, draft);
    EXPECT_EQ(copies.tokens.download(), corrected);

    args.weights = copies.repeat({Logits(p.size(), 0)});
    copies.primitives.sample_categorical(args);
    EXPECT_THAT(copies.tokens.download(), testing::Each(kNoToken));
  });
}

TEST_P(PrimitivesTest, EachVerificationCommitsTheTargetsToken) {
  const SamplingParams params{.top_k = 30};
  const Logits row = some_row(1);
  Logits draft_row = some_row(2);
  std::ranges::transform(row, draft_row, draft_row.begin(), std::plus());
  with_copies(GetParam(), params, [&](Copies& copies) {
    Primitives& primitives = copies.primitives;
    const FloatRows draft_logits = copies.repeat({draft_row});
    primitives.sample_token(draft_logits, copies.controls, copies.picks.data());
    const Tokens drafts = copies.picked();
    copies.tokens.upload(drafts);
    const ChainArgs args{copies.repeat({row, some_row(3)}), 1, copies.tokens.data(),
                         copies.verdicts.data()};
    const auto first_tokens = [&] {
      Tokens firsts;
      for (const auto& [accepted, next] : copies.verdicts.download()) {
        firsts.push_back(accepted == 1 ? drafts[firsts.size()] : next);
      }
      return firsts;
    };
    primitives.verify_greedy(args);
    EXPECT_THAT(first_tokens(), testing::Each(std::ranges::max_element(row) - row.begin()));
    primitives.verify_coupled(args, copies.controls);
    primitives.sample_token(copies.repeat({row}), copies.controls, copies.picks.data());
    EXPECT_EQ(first_tokens(), copies.picked());
    for (const float* given : {draft_logits.values, static_cast<const float*>(nullptr)}) {
      primitives.verify_stochastic(args, copies.controls, given);
      expect_samples_of(first_tokens(), probabilities_of(row, params));
    }
  });
}

}  // namespace
}  // namespace outrider
