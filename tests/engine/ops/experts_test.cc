#include <algorithm>
#include <numeric>

#include "tests/engine/ops/test_weight.h"

namespace outrider {
namespace {

constexpr int kPaddingRow = -1;

struct ExpertsCase {
  int experts = 0;
  int top_k = 0;
  int hidden = 0;
  int width = 0;
  int max_rows = 0;
  bool renormalizes = false;
  Fp8Blocks blocks;
  int shared = 0;  // or 1, which is counted in the experts and in top_k
  bool scales_shares = false;
  FourBits four_bits;
  bool has_biases = false;

  std::string name() const {
    return concat(top_k, " of ", experts, " experts, ", hidden, " x ", width,
                  blocks ? " in FP8" : "", four_bits.name());
  }
};

// The ops of a whole block, on rows picked from one pool.
class ExpertsProblem {
 public:
  ExpertsProblem(Rig& rig, const ExpertsCase& test)
      : rig_(rig),
        test_(test),
        pool_(
            rig.random(test.max_rows, test.hidden, 4 / std::sqrt(static_cast<float>(test.hidden)))),
        scores_(rig.random(test.max_rows, round_up(test.experts, kColumnUnit), 4)),
        gate_up_(rig, test.experts * 2 * test.width, test.hidden, test.blocks, test.four_bits),
        down_(rig, test.experts * test.hidden, test.width, test.blocks, test.four_bits),
        gate_up_bias_(rig.random(1, gate_up_.values.rows, test.has_biases ? 1 : 0)),
        down_bias_(rig.random(1, down_.values.rows, test.has_biases ? 1 : 0)),

        scales_(test.scales_shares ? rig.random(1, test.experts) : Table(1, test.experts, 1)) {
    gate_up_.weight.experts = down_.weight.experts = test.experts;
    for (int row = 0; row < test.max_rows; ++row) {
      for (float& score : scores_[row]) {
        if (row % 4 == 1) score = std::round(score);  // ties, and both zeros
        if (row % 4 == 2) score -= 200;               // where exp() alone would vanish
      }
      if (row % 4 != 3) scores_[row][test.experts / 2] += 6;  // one expert gets several tiles
    }
  }

  Table& scores() { return scores_; }

  Table run(const std::vector<int>& picks) {
    const int rows = static_cast<int>(picks.size());
    Table in(rows, pool_.cols, NAN);
    Table scores(rows, scores_.cols, NAN);
    std::vector<int32_t> slots(rows, kNoSlot);
    for (int row = 0; row < rows; ++row) {
      if (picks[row] == kPaddingRow) continue;
      in.set_row(row, pool_[picks[row]]);
      scores.set_row(row, scores_[picks[row]]);
      slots[row] = 0;
    }
    const Routing routing = blank_routing(rows);
    const int sorted_rows = routing.sorted_rows();
    const Activations sorted{rig_.blank(sorted_rows, test_.hidden),
                             blank_fp8_input(rig_, gate_up_.weight, sorted_rows)};
    const Activations activated{rig_.blank(sorted_rows, test_.width),
                                blank_fp8_input(rig_, down_.weight, sorted_rows)};
    const Matrix gate_up = rig_.blank(sorted_rows, 2 * test_.width);
    const Matrix results = rig_.blank(sorted_rows, test_.hidden);
    const Matrix out = rig_.blank(rows, test_.hidden);
    const Matrix gate_up_bias = test_.has_biases ? rig_.upload(gate_up_bias_) : Matrix();
    const Matrix down_bias = test_.has_biases ? rig_.upload(down_bias_) : Matrix();
    Ops& ops = rig_.ops();
    for (const Weight& weight : {gate_up_.weight, down_.weight})
      ops.prepare_linear(weight, rig_.dtype(), sorted_rows);

    ops.route({{.rows = rows, .slot = rig_.upload(slots)},
               rig_.upload(scores, DType::kFloat32),
               test_.renormalizes,
               rig_.upload(in),
               routing,
               sorted,
               gate_up_.weight,
               test_.shared > 0,
               test_.scales_shares ? static_cast<float*>(rig_.upload(scales_, DType::kFloat32).data)
                                   : nullptr});
    ops.gated_linear(
        {sorted.values, gate_up_.weight, gate_up, sorted.fp8, routing, false, gate_up_bias},
        activated);
    ops.linear({activated.values, down_.weight, results, activated.fp8, routing, true, down_bias});
    ops.combine({routing, results, out});
    return rig_.read(out);
  }

  // The block's output in float64. Its slack allows for the activations' rounding, which may flip.
  std::vector<Expected> reference(int row) const {
    const std::span<const float> scores = scores_[row];
    std::vector<int> order(test_.experts);
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end() - test_.shared,
                     [&](int a, int b) { return scores[a] > scores[b]; });
    const auto weight_of = [&](int rank) {
      return std::exp(static_cast<double>(scores[order[rank]]));
    };
    double total = 0;
    for (int rank = 0; rank < (test_.renormalizes ? test_.top_k : test_.experts) - test_.shared;
         ++rank)
      total += weight_of(rank);

    std::vector<Expected> out(test_.hidden);
    for (int rank = 0; rank < test_.top_k; ++rank) {
      const bool is_shared = rank == test_.top_k - test_.shared;
      const int expert = is_shared ? order.back() : order[rank];
      const double share = is_shared ? 1 / (1 + std::exp(-double{scores[expert]}))
                                     : weight_of(rank) / total * scales_[0][expert];
      const Table activated = activate(row, expert);
      for (int col = 0; col < test_.hidden; ++col) {
        const int weight_row = expert * test_.hidden + col;
        double squares = 0;
        for (int i = 0; i < test_.width; ++i)
          squares += std::pow(activated[0][i] * down_.values[weight_row][i], 2);
        const Expected result = down_.dot(rig_, activated[0], weight_row);
        const double flips =
            rig_.ops().quantizes_inputs(down_.weight) ? 0.125 : 8 * epsilon_of(rig_.dtype()) + 1e-5;
        const double bias = down_bias_[0][weight_row];
        out[col].value += share * (result.value + bias);
        out[col].slack += std::abs(share) * (result.slack + flips * std::sqrt(squares) +
                                             std::abs(bias) * epsilon_of(rig_.dtype()));
      }
    }
    return out;
  }

 private:
  Table activate(int row, int expert) const {
    Table gate_up(1, 2 * test_.width);
    for (int i = 0; i < gate_up.cols; ++i) {
      gate_up[0][i] =
          static_cast<float>(gate_up_.dot(rig_, pool_[row], expert * gate_up.cols + i).value);
    }
    rig_.round(gate_up);
    for (int i = 0; i < gate_up.cols; ++i)
      gate_up[0][i] += gate_up_bias_[0][expert * gate_up.cols + i];
    rig_.round(gate_up);
    Table activated(1, test_.width);
    for (int i = 0; i < test_.width; ++i) {
      activated[0][i] =
          gate_up[0][i] / (1 + std::exp(-gate_up[0][i])) * gate_up[0][test_.width + i];
    }
    rig_.round(activated);
    return activated;
  }

  Routing blank_routing(int rows) {
    Routing routing{test_.experts, test_.top_k, rows};
    const size_t bytes = sizeof(int32_t) * routing.pairs();
    routing.choices = static_cast<int32_t*>(rig_.allocate(bytes));
    routing.shares = static_cast<float*>(rig_.allocate(bytes));
    routing.places = static_cast<int32_t*>(rig_.allocate(bytes));
    routing.tiles = static_cast<RowTile*>(rig_.allocate(sizeof(RowTile) * routing.max_tiles()));
    routing.tile_count = static_cast<int32_t*>(rig_.allocate(sizeof(int32_t)));
    return routing;
  }

  Rig& rig_;
  ExpertsCase test_;
  Table pool_;
  Table scores_;
  TestWeight gate_up_;
  TestWeight down_;
  Table gate_up_bias_;
  Table down_bias_;
  Table scales_;
};

void check_experts(Rig& rig, const ExpertsCase& test) {
  constexpr int kReferenceRows = 8;
  ExpertsProblem problem(rig, test);
  std::vector<int> picks(test.max_rows);
  std::iota(picks.begin(), picks.end(), 0);
  const Table whole = problem.run(picks);
  rig.now_checking("reference");
  for (int row = 0; row < kReferenceRows; ++row) {
    const std::vector<Expected> expected = problem.reference(row);
    for (int col = 0; col < test.hidden; ++col) rig.expect_near(whole, row, col, expected[col]);
  }
  const Table zeros(1, test.hidden);
  rig.expect_same(problem.run({kPaddingRow}), 0, zeros[0]);
  for (const int rows : {1, 2, 5, 8, 9, 33, test.max_rows / 2}) {
    rig.now_checking(concat(rows, " rows"));
    picks.resize(rows);
    for (int& pick : picks) pick = rig.random_below(test.max_rows);
    for (int row = 3; row < rows; row += 7) picks[row] = kPaddingRow;
    const Table got = problem.run(picks);
    for (int row = 0; row < rows; ++row)
      rig.expect_same(got, row, picks[row] == kPaddingRow ? zeros[0] : whole[picks[row]]);
  }
}

TEST_P(OpsTest, ExpertsAreAccurateAndRowInvariant) {
  for (const ExpertsCase& test :
       {ExpertsCase{5, 2, 72, 40, 200, false}, ExpertsCase{3, 3, 32, 8, 70, true},
        ExpertsCase{1024, 32, 16, 8, 70, false}, ExpertsCase{160, 9, 16, 16, 70, true},
        ExpertsCase{128, 8, 16, 16, 70, true, {}, 0, true},
        ExpertsCase{257, 9, 16, 16, 200, true, {}, 1},
        ExpertsCase{513, 11, 16, 8, 70, false, {}, 1},
        ExpertsCase{6, 2, 80, 48, 200, true, kRowScales},
        ExpertsCase{5, 2, 72, 40, 70, true, {}, 0, false, {}, true}}) {
    run_case(test.name(), [&](Rig& rig) { check_experts(rig, test); });
  }
  for (const ExpertsCase& test :
       {ExpertsCase{12, 4, 384, 256, 600, true, {{128, 128}}},
        ExpertsCase{4, 2, 192, 192, 70, true, {{64, 64}}},
        ExpertsCase{40, 9, 256, 512, 70, true, {{128, 128}}},
        ExpertsCase{32, 4, 352, 160, 600, true, {}, 0, false, kFourBitKinds[5], true},
        ExpertsCase{6, 2, 256, 96, 200, false, {}, 0, false, kFourBitKinds[3]},
        ExpertsCase{32, 8, 1024, 128, on_cpu() ? 70 : 1100, true}}) {
    run_large_case(test.name(), [&](Rig& rig) { check_experts(rig, test); });
  }
}

// As in gpt-oss: rows end in half a tile, and a thread block takes several experts in turn.
TEST_P(OpsTest, FourBitExpertsAreRowInvariantInMoreTilesThanMultiprocessors) {
  if (on_cpu()) GTEST_SKIP() << "the CPU has no thread blocks";
  const ExpertsCase test{32, 4, 1344, 576, 200, true, {}, 0, false, kFourBitKinds[5], true};
  run_large_case(test.name(), [&](Rig& rig) { check_experts(rig, test); });
}

TEST_P(OpsTest, ScoresThatAreNotNumbersSpoilOnlyTheirOwnRow) {
  run_case("experts", [](Rig& rig) {
    ExpertsProblem problem(rig, {6, 3, 32, 16, 4, true});
    const Table sound = problem.run({0, 1, 2, 3});
    std::ranges::fill(problem.scores()[1], NAN);
    std::ranges::fill(problem.scores()[2], INFINITY);
    const Table got = problem.run({0, 1, 2, 3});
    for (const int row : {0, 3}) rig.expect_same(got, row, sound[row]);
    for (const int row : {1, 2}) rig.expect_nan(got, row, 0);
  });
}

}  // namespace
}  // namespace outrider
