#include <numbers>

#include "tests/engine/ops/sequences.h"

namespace outrider {
namespace {

void check_embed(Rig& rig, int hidden, Range ids) {
  // The first span holds every token once.
  const TestBatch batch(rig, {{0, 0, TestBatch::kTokens}, padding(2), {3, 40, 5}, padding(1)});
  const Table table = rig.random(ids.size() + 3, hidden);
  const Matrix out = rig.blank(batch.rows(), hidden);
  rig.ops().embed({.batch = batch.view(), .table = rig.upload(table), .ids = ids, .out = out});

  const Table got = rig.read(out);
  const Table zeros(1, hidden);
  for (int row = 0; row < batch.rows(); ++row) {
    const TokenId token =
        batch.live(row) ? TestBatch::token_at(batch.slot(row), batch.position(row)) : kNoToken;
    rig.expect_same(got, row, ids.contains(token) ? table[token - ids.begin] : zeros[0]);
  }
}

TEST_P(OpsTest, EmbedCopiesHeldTokensAndZeroesTheRest) {
  for (const int hidden : {8, 200, 2056}) {
    for (const Range ids : {Range{0, TestBatch::kTokens}, Range{30, 61}}) {
      run_case(concat("hidden ", hidden, ", ids from ", ids.begin),
               [&](Rig& rig) { check_embed(rig, hidden, ids); });
    }
  }
}

void check_embedding_gate(Rig& rig, int width) {
  constexpr float kEpsilon = 0.25F;  // large enough to show
  constexpr float kTableScale = 3;
  const TestBatch batch(rig, {{0, 0, 9}, padding(2), {3, 40, 5}});
  const Table gates = rig.random(batch.rows(), width, 3);
  const Table projected = rig.random(batch.rows(), width, 2);
  const Table norm = rig.random(1, width, 2);
  const Table table = rig.random(TestBatch::kTokens, width);
  const Matrix out = rig.blank(batch.rows(), width);
  rig.ops().embedding_gate({batch.view(), rig.upload(gates), rig.upload(projected),
                            rig.upload(norm), kEpsilon, rig.upload(table), kTableScale, kGeglu,
                            out});

  const Table got = rig.read(out);
  for (int row = 0; row < batch.rows(); ++row) {
    const double squares = reference_dot(projected[row], projected[row]).value;
    for (int i = 0; i < width; ++i) {
      const double own =
          batch.live(row) ? table[TestBatch::token_at(batch.slot(row), batch.position(row))][i] : 0;
      const double mixed = projected[row][i] / std::sqrt(squares / width + kEpsilon) * norm[0][i];
      const double x = gates[row][i];
      const double gelu =
          x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
      rig.expect_near(got, row, i,
                      {gelu * (own * kTableScale + mixed) / std::numbers::sqrt2, 2e-5});
    }
  }
}

TEST_P(OpsTest, EmbeddingGateMixesATokensRowWithANormedProjection) {
  for (const int width : {8, 256, 328}) {
    run_case(concat("width ", width), [&](Rig& rig) { check_embedding_gate(rig, width); });
  }
}

}  // namespace
}  // namespace outrider
