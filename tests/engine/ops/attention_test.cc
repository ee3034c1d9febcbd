#include <algorithm>

#include "tests/engine/ops/attention_problem.h"

namespace outrider {
namespace {

constexpr int kMaxAttentionRows = 512;

// The last `rows` rows of sequences of these lengths, then padding.
std::vector<Piece> tails(const std::vector<int>& lengths, int rows) {
  std::vector<Piece> pieces;
  for (const int length : lengths) {
    const int count = std::min(rows, length);
    pieces.push_back({static_cast<int>(pieces.size()), length - count, count});
  }
  pieces.push_back(padding(rows));
  return pieces;
}

// A key that a mistake at a boundary would miss, or, just past the row, would wrongly see.
int telling_position(Rig& rig, int position, int length, int window_start) {
  const int any = rig.random_below(position + 1);
  const int choices[] = {position,          position + 1,     0,           any, any / 64 * 64,
                         any / 64 * 64 - 1, window_start - 1, window_start};
  return std::clamp(choices[rig.random_below(std::size(choices))], 0, length - 1);
}

// Among thousands of keys, one would vanish in the tolerance. So each query points at one key,
// strongly enough to give it about half of the weight. Padding rows are NaN.
Table pointed_queries(Rig& rig, AttentionProblem& problem, const Heads& heads,
                      const std::vector<int>& lengths) {
  const TestBatch& batch = problem.batch();
  Table queries = rig.random(batch.rows(), heads.query_cols());
  for (int row = 0; row < batch.rows(); ++row) {
    if (!batch.live(row)) {
      queries.set_row(row, Table(1, queries.cols, NAN)[0]);
      continue;
    }
    const int slot = batch.slot(row);
    const double strength = 3 * (std::log(batch.position(row) + 1) + 1) / std::sqrt(heads.dim);
    for (int head = 0; head < heads.queries(); ++head) {
      const int target =
          telling_position(rig, batch.position(row), lengths[slot], problem.window_start(row));
      const std::span<const float> key = problem.key(slot, target, head / heads.group);
      for (int i = 0; i < heads.dim; ++i) queries[row][head * heads.dim + i] += strength * key[i];
    }
  }
  rig.round(queries);
  return queries;
}

// A GPU rounds the probabilities to the dtype before it multiplies them by the values.
double share_error_of(const Rig& rig) {
  return rig.device().kind() == DeviceKind::kCuda ? epsilon_of(rig.dtype()) / 2 : 0;
}

void expect_head(Rig& rig, const Table& got, int row, int head,
                 const std::vector<Expected>& expected) {
  int col = head * static_cast<int>(expected.size());
  for (const Expected& element : expected) rig.expect_near(got, row, col++, element);
}

// The pages behind a window go to other sequences, up to a multiple of 64 positions.
void spoil_freed_pages(AttentionProblem& problem, const Heads& heads, std::vector<int> ends) {
  const TestBatch& batch = problem.batch();
  for (int row = 0; row < batch.rows(); ++row) {
    if (!batch.live(row)) continue;
    ends[batch.slot(row)] = std::min(ends[batch.slot(row)], problem.window_start(row));
  }
  for (int slot = 0; slot < std::ssize(ends); ++slot) {
    for (int i = 0; i < ends[slot] / 64 * 64 * heads.kv; ++i) {
      std::ranges::fill(problem.key(slot, i / heads.kv, i % heads.kv), NAN);
      std::ranges::fill(problem.value(slot, i / heads.kv, i % heads.kv), NAN);
    }
  }
  problem.upload_pages();
}

// Compares as many of each row's heads with the reference as time allows, and at least one.
void check_attention(Rig& rig, const Heads& heads, const std::vector<Piece>& pieces,
                     bool anchored = false) {
  constexpr int kReferenceTerms = 1 << 21;
  const std::vector<int> lengths = lengths_of(pieces);
  AttentionProblem problem(rig, heads, lengths, kMaxAttentionRows);
  problem.load(pieces, anchored);
  const TestBatch& batch = problem.batch();
  const Table queries = pointed_queries(rig, problem, heads, lengths);
  if (heads.window > 0) spoil_freed_pages(problem, heads, lengths);
  const Table got = problem.attend(queries);
  for (int row = 0; row < batch.rows(); ++row) {
    if (!batch.live(row)) continue;
    rig.now_checking(concat("position ", batch.position(row)));
    rig.expect_finite(got, row);
    const int affordable = kReferenceTerms / batch.rows() / heads.dim / (batch.position(row) + 1);
    const int first = rig.random_below(heads.queries());
    for (int i = 0; i < std::clamp(affordable, 1, heads.queries()); ++i) {
      const int head = (first + i) % heads.queries();
      expect_head(rig, got, row, head, problem.reference(queries, row, head, share_error_of(rig)));
    }
  }
}

TEST_P(OpsTest, AttentionMatchesTheReference) {
  const std::vector<int> edges = {1, 2, 16, 17, 63, 64, 65, 127, 128, 129};
  const std::pair<const char*, std::vector<Piece>> batches[] = {
      {"decode", tails(edges, 1)},
      {"verify", tails(edges, 5)},
      {"equal positions", {{0, 15, 16, 0}, {1, 128, 16, 0}, padding(16), {2, 191, 7, 0}}},
      // Slots 1 and 4 have two spans each, the later one first.
      {"mixed",
       {padding(0),
        {1, 70, 66},
        padding(3),
        {0, 0, 35},
        {4, 128, 2},
        {2, 255, 1},
        {1, 61, 9},
        {4, 125, 3},
        padding(2)}}};
  for (const auto& batch : batches) {
    const auto named = [&](const Heads& heads) { return concat(batch.first, ", ", heads.name()); };
    for (const Heads heads : {Heads{3, 1, 32}, Heads{2, 7, on_cpu() ? 24 : 64},
                              Heads{2, 2, 32, false, 20, true}, Heads{2, 3, 32}.in_fp8()}) {
      run_case(named(heads), [&](Rig& rig) { check_attention(rig, heads, batch.second); });
    }
    for (const Heads heads :
         {Heads{5, 3, 64}, Heads{2, 4, 128}, Heads{1, 8, 128}, Heads{2, 8, 32},
          Heads{2, 6, 256, true}, Heads{2, 2, 64, true, 9}, Heads{1, 4, 128, false, 70},
          Heads{2, 8, 64, false, 128, true}, Heads{2, 4, 512}, Heads{1, 8, 512, true, 70, true}}) {
      for (const Heads stored : {heads, heads.in_fp8()}) {
        run_large_case(named(stored),
                       [&](Rig& rig) { check_attention(rig, stored, batch.second); });
      }
    }
  }
}

TEST_P(OpsTest, AttentionMatchesTheReferenceInLongContexts) {
  const std::pair<Heads, std::vector<Piece>> cases[] = {
      {{2, 4, 128}, tails({1023, 1024, 1025, 4100}, 1)},
      {{1, 7, 64}, tails({2050, 4099}, 17)},
      {{1, 8, 32}, tails({8195, 8710}, 9)},
      {{2, 3, 64}, tails({4130}, 70)},
      {{1, 6, 256, true}, tails({2050, 8300}, 8)},
      {{1, 4, 128, false, 2048}, tails({2100, 4200, 9000}, 16)},
      {{1, 8, 512}, tails({2050, 4100}, 5)},
      {{2, 2, 256, false, 1024}, tails({1030, 5000}, 9)},
      {{1, 8, 64, false, 0, true}, tails({4099}, 3)},
      {{1, 1, 128}, tails({1060}, 100)},
      // Enough queries to fill a GPU, beside a row that decodes.
      {{4, 4, 128}, {{1, 700, 1}, {0, 1801, 500}}},
      {{4, 8, 64, false, 128, true}, {{1, 700, 1}, {0, 70, 300}}},
      {{4, 6, 256, true, 200}, {{1, 700, 1}, {0, 333, 300}}}};
  for (const auto& test : cases) {
    for (const Heads heads : {test.first, test.first.in_fp8()}) {
      run_large_case(heads.name(), [&](Rig& rig) { check_attention(rig, heads, test.second); });
    }
  }
}

// As draft heads do. The later rows of a span then see more keys than a window.
TEST_P(OpsTest, AttentionMeasuresWindowsFromGivenPositions) {
  for (const Heads heads : {Heads{2, 4, 64, false, 9}, Heads{1, 4, 128, false, 2040}}) {
    run_large_case(heads.name(), [&](Rig& rig) {
      check_attention(rig, heads, tails({20, 200, 2500}, 16), true);
    });
  }
}

// Zero queries give every key a share of exactly one, and each value is a one in a single column.
TEST_P(OpsTest, AttentionCountsEveryKeyOnce) {
  for (const int rows : {1, 40}) {
    run_large_case(concat(rows, " rows"), [&](Rig& rig) {
      const Heads heads{1, 3, 128};
      const std::vector<int> lengths = {130, 1025, 4200, 8300};
      AttentionProblem problem(rig, heads, lengths, kMaxAttentionRows);
      for (int slot = 0; slot < std::ssize(lengths); ++slot) {
        for (int position = 0; position < lengths[slot]; ++position) {
          const std::span<float> value = problem.value(slot, position, 0);
          for (int i = 0; i < heads.dim; ++i) value[i] = i == position % heads.dim ? 1 : 0;
        }
      }
      problem.upload_pages();
      problem.load(tails(lengths, rows));
      const Table got = problem.attend(Table(problem.batch().rows(), heads.query_cols()));
      for (int row = 0; row < rows * std::ssize(lengths); ++row) {
        const int length = problem.batch().position(row) + 1;
        rig.now_checking(concat("length ", length));
        for (int col = 0; col < got.cols; ++col) {
          const double share = 1.0 * ceil_div(length - col % heads.dim, heads.dim) / length;
          rig.expect_near(got, row, col, {share, share * float_error(length)});
        }
      }
    });
  }
}

// This is how rope() stores a value that is not finite.
TEST_P(OpsTest, AttentionToANanKeySpoilsOnlyTheRowsThatSeeIt) {
  constexpr int kSpoilt = 133;
  const std::pair<int, bool> cases[] = {{9, false}, {40, false}, {9, true}};
  for (const auto& test : cases) {
    const int rows = test.first;
    const Heads heads{.kv = 2, .group = 2, .dim = 32, .is_fp8 = test.second};
    run_case(concat(rows, " rows, ", heads.name()), [&](Rig& rig) {
      AttentionProblem problem(rig, heads, {kSpoilt + 4}, rows);
      for (float& element : problem.key(0, kSpoilt, 1)) element = NAN;
      for (float& element : problem.value(0, kSpoilt, 1)) element = 0;
      problem.upload_pages();
      problem.load({{0, kSpoilt + 4 - rows, rows}});
      const Table queries = rig.random(rows, heads.query_cols(), 4);
      const Table got = problem.attend(queries);
      for (int i = 0; i < rows * heads.queries(); ++i) {
        const int row = i / heads.queries();
        const int head = i % heads.queries();
        if (head / heads.group == 1 && problem.batch().position(row) >= kSpoilt) {
          rig.expect_nan(got, row, head * heads.dim);
        } else {
          expect_head(rig, got, row, head,
                      problem.reference(queries, row, head, share_error_of(rig)));
        }
      }
    });
  }
}

}  // namespace
}  // namespace outrider
