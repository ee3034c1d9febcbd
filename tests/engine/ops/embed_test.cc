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

}  // namespace
}  // namespace outrider
