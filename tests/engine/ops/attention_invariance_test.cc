#include <algorithm>

#include "tests/engine/ops/attention_problem.h"

namespace outrider {
namespace {

struct InvarianceCase {
  Heads heads;
  Range positions;         // of the sequence in slot 0, first computed as one span
  std::vector<int> edges;  // where a back end may start a new tile or segment of keys
};

// Computes positions of slot 0 in many kinds of batch, and expects the bits of the one long span.
class Arrangements {
 public:
  Arrangements(Rig& rig, const InvarianceCase& test)
      : rig_(rig),
        test_(test),
        lengths_(make_lengths()),
        problem_(rig, test.heads, lengths_, std::max(test.positions.size(), 2 * kMaxOthers)),
        queries_(rig.random(test.positions.size(), test.heads.query_cols(), 6)),
        whole_(attend({{0, test.positions.begin, test.positions.size()}})) {}

  void check_chunks() {
    const int end = test_.positions.end;
    for (const int chunk : {37, 128}) {
      for (int first = std::max(test_.positions.begin, end - 300); first < end; first += chunk) {
        check("chunk", {{0, first, std::min(chunk, end - first)}});
      }
    }
    check("two spans", {{0, end - 20, 20}, padding(3), {0, end - 90, 70}});
  }

  void check_decoding() {
    check("decode", {{0, test_.positions.begin, 1}});
    for (const int edge : test_.edges) {
      for (const int position : {edge - 1, edge, edge + 1}) check("decode", {{0, position, 1}});
    }
  }

  void check_verification() {
    for (int rows = 2; rows <= 17; ++rows) {
      check("verify", {across_an_edge(rows), padding(rows % 3)});
    }
  }

  // So a few rows also meet the kernel for prefill.
  void check_beside_a_prompt() {
    const Piece prompt{1, 0, lengths_[1]};
    for (const int rows : {1, 5, 9}) {
      check("before a prompt", {across_an_edge(rows), prompt});
      check("after a prompt", {prompt, {0, test_.positions.end - rows, rows}});
    }
  }

  // A GPU spreads the blocks of the leading spans among those of the prompt chunks.
  void check_mixed_steps() {
    const int end = test_.positions.end;
    for (const int others : {3, 23, 70}) {
      std::vector<Piece> pieces = {padding(2)};
      for (int slot = 2; slot < others; ++slot) pieces.push_back({slot, lengths_[slot] - 1, 1});
      for (const int rows : {1, 5}) {
        pieces.insert(pieces.begin() + rig_.random_below(others - 1), across_an_edge(rows));
      }
      pieces.insert(pieces.end(), {{0, end - 64, 64}, {1, 0, lengths_[1]}, {0, end - 90, 26}});
      check(concat("in a mixed step with ", others), pieces);
    }
  }

  void check_company() {
    for (const int others : {1, 2, 7, 30, 70, 140, kMaxOthers}) {
      for (const int rows : {1, 6}) {
        std::vector<Piece> pieces;
        for (int slot = 1; slot <= others; ++slot) {
          const int count = others <= 70 ? std::min(rows, lengths_[slot]) : 1;
          pieces.push_back({slot, lengths_[slot] - count, count});
        }
        pieces.insert(pieces.begin() + rig_.random_below(others + 1), across_an_edge(rows));
        check(concat("among ", others), pieces);
      }
    }
  }

 private:
  static constexpr int kMaxOthers = 300;

  std::vector<int> make_lengths() {
    std::vector<int> lengths = {test_.positions.end, 150};
    while (lengths.size() <= kMaxOthers) lengths.push_back(1 + rig_.random_below(kPageTokens + 2));
    return lengths;
  }

  Piece across_an_edge(int rows) {
    const int edge = test_.edges[turn_++ % test_.edges.size()];
    return {0, edge - rig_.random_below(rows), rows};
  }

  // The other rows borrow queries from slot 0.
  Table attend(const std::vector<Piece>& pieces) {
    problem_.load(pieces);
    const TestBatch& batch = problem_.batch();
    Table queries(batch.rows(), queries_.cols);
    for (int row = 0; row < batch.rows(); ++row) {
      queries.set_row(row, queries_[batch.slot(row) == 0 ? index_of(row) : row % queries_.rows]);
    }
    return problem_.attend(queries);
  }

  int index_of(int row) const {
    const int position = problem_.batch().position(row);
    ensure(test_.positions.contains(position), "position ", position, " is outside the case");
    return position - test_.positions.begin;
  }

  void check(const std::string& arrangement, const std::vector<Piece>& pieces) {
    rig_.now_checking(arrangement);
    const Table got = attend(pieces);
    const TestBatch& batch = problem_.batch();
    for (int row = 0; row < batch.rows(); ++row) {
      if (batch.slot(row) != 0) continue;
      rig_.now_checking(
          concat(arrangement, ", ", batch.rows(), " rows, position ", batch.position(row)));
      rig_.expect_same(got, row, whole_[index_of(row)]);
    }
  }

  Rig& rig_;
  const InvarianceCase& test_;
  std::vector<int> lengths_;
  AttentionProblem problem_;
  Table queries_;  // for test_.positions
  Table whole_;
  size_t turn_ = 0;
};

void check_invariance(Rig& rig, const InvarianceCase& test) {
  Arrangements arrangements(rig, test);
  arrangements.check_chunks();
  arrangements.check_decoding();
  arrangements.check_verification();
  arrangements.check_beside_a_prompt();
  arrangements.check_mixed_steps();
  arrangements.check_company();
}

TEST_P(OpsTest, AttentionIsRowInvariant) {
  const InvarianceCase small{{1, 7, 32}, {0, 150}, {16, 64, 128}};
  run_case(small.heads.name(), [&](Rig& rig) { check_invariance(rig, small); });

  const InvarianceCase cases[] = {
      {{4, 1, 64}, {0, 290}, {64, 128, 192, 256}},
      {{5, 3, 64}, {0, 420}, {64, 128, 256, 384}},
      {{2, 4, 128}, {0, 1050}, {128, 512, 768, 960, 1024}},
      {{1, 8, 128}, {1950, 2330}, {2048, 2176, 2304}},
      {{1, 7, 64}, {4000, 4380}, {4096, 4160, 4352}},
      {{1, 3, 32}, {8150, 8730}, {8192, 8448, 8704}},
      {{8, 4, 128}, {0, 600}, {64, 128, 512}},
      {{2, 6, 256, true}, {1950, 2330}, {2016, 2048, 2304}},
      {{2, 4, 64, false, 200}, {100, 600}, {200, 264, 328, 456}},
      {{1, 8, 512, false, 0, true}, {1990, 2150}, {2016, 2048, 2112}},
      // So many queries that a GPU does not split the keys of the long span.
      {{4, 8, 64}, {8150, 8730}, {8192, 8704}},
      {{4, 6, 256, true}, {0, 600}, {32, 128, 512}},
      {{4, 8, 64, false, 128, true}, {50, 400}, {128, 192, 256}},
      {{2, 8, 512}, {0, 300}, {32, 128, 256}}};
  for (const InvarianceCase& test : cases) {
    run_large_case(concat(test.heads.name(), ", context ", test.positions.end),
                   [&](Rig& rig) { check_invariance(rig, test); });
  }
}

TEST_P(OpsTest, AttentionIsRowInvariantInFp8) {
  const InvarianceCase cases[] = {
      {Heads{1, 7, 32}.in_fp8(), {0, 150}, {16, 64, 128}},
      {Heads{8, 4, 128}.in_fp8(), {0, 600}, {64, 128, 512}},
      {Heads{4, 6, 256, true}.in_fp8(), {0, 600}, {32, 128, 512}},
      {Heads{4, 8, 64, false, 128, true}.in_fp8(), {50, 400}, {128, 192, 256}},
      {Heads{2, 8, 512}.in_fp8(), {0, 300}, {32, 128, 256}}};
  for (const InvarianceCase& test : cases) {
    run_large_case(test.heads.name(), [&](Rig& rig) { check_invariance(rig, test); });
  }
}

// A GPU's segments lengthen at certain positions, which here fall inside a block of queries.
TEST_P(OpsTest, AttentionIsRowInvariantWhereSegmentsLengthen) {
  if (on_cpu()) GTEST_SKIP() << "the CPU has no segments";
  const InvarianceCase cases[] = {{{8, 4, 128}, {1901, 2330}, {2048, 2304}},
                                  {{8, 2, 256, false, 2100}, {1901, 2500}, {2048, 2100, 2228}},
                                  {{32, 1, 64, false, 0, true}, {3901, 4300}, {4096}}};
  for (const InvarianceCase& test : cases) {
    run_large_case(test.heads.name(), [&](Rig& rig) { check_invariance(rig, test); });
  }
}

}  // namespace
}  // namespace outrider
